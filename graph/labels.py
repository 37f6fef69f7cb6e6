"""Classify vertices by logistic regression on their vectors, and measure the result.

The regression is called the head, as it sits on top of the embedding. Shapes below use n vertices,
d dimensions and L labels.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array

from joinfit.graph.adjacency import Float32Array

BoolArray = NDArray[np.bool_]

_CHUNK_VALUES = 2**24  # the most vector elements or probabilities that are held at once


class Head(NamedTuple):
    """A fitted logistic regression from vectors to labels.

    If the labels are `exclusive`, so that no vertex has two, it is a softmax. Otherwise it has an
    independent sigmoid for each label.
    """

    weights: Float32Array  # (dim, labels)
    biases: Float32Array
    exclusive: bool
    threshold: float = 1.0  # labels other than the likeliest need at least this probability

    def probabilities(self, vectors: Float32Array) -> Float32Array:
        """Map vectors of shape (n, d) to the labels' probabilities, of shape (n, L)."""
        return _link(vectors @ self.weights + self.biases, self.exclusive)[0]

    def decide(self, probabilities: Float32Array) -> BoolArray:
        """Mark each vertex's likeliest label, and every other that reaches the threshold."""
        chosen = probabilities >= self.threshold
        chosen[np.arange(len(chosen)), probabilities.argmax(axis=1)] = True
        return chosen


def predicted(
    arrays: Mapping[str, NDArray[Any]],
    parameters: Mapping[str, Any],
    vectors: Float32Array,
    rows: NDArray[np.integer],
    *,
    all_labels: bool = False,
) -> list[NDArray[Any]]:
    """Predict labels for `vectors[rows]` with a stored classifier's arrays and parameters.

    Return three arrays with an entry for each predicted label: the position in `rows`, the label's
    number, and its probability. Each row's likeliest label comes first. A row of -1 is an unknown
    vertex, whose probabilities are the labels' frequencies.
    """
    weights, biases = arrays["head_weights"], arrays["head_biases"]
    head = Head(weights, biases, parameters["exclusive"], parameters["threshold"])
    chunk_size = max(1, _CHUNK_VALUES // max(weights.shape))
    found = []
    for first in range(0, max(len(rows), 1), chunk_size):
        chunk = rows[first : first + chunk_size]
        probabilities = head.probabilities(vectors[chunk])
        probabilities[chunk < 0] = arrays["label_rates"]
        positions, labels = np.nonzero(head.decide(probabilities) | all_labels)
        chances = probabilities[positions, labels]
        order = np.lexsort((-chances, positions))
        found.append((first + positions[order], labels[order], chances[order]))
    return [np.concatenate(pieces) for pieces in zip(*found, strict=True)]


def is_exclusive(labels: "csr_array[np.bool_]") -> bool:
    """Return whether no vertex has more than one label."""
    return bool(np.diff(labels.indptr).max() <= 1)


def fit_head(vectors: Float32Array, truth: BoolArray, exclusive: bool, l2_reg: float) -> Head:
    """Fit a head to `vectors`, of shape (n, d), and the true labels, of shape (n, L).

    It minimises, over weights W of shape (d, L) and biases b of shape (L,),

        Σᵢ cross_entropy(truth[i], vectors[i] @ W + b) + l2_reg / 2 · ‖W‖²
    """
    count, centre = len(vectors), vectors.mean(axis=0)
    centred = vectors - centre
    # Scaling each principal axis and label by its curvature makes the search end in a few steps.
    rates = (truth.sum(axis=0) + 0.5) / (count + 1)
    spreads, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    design = np.column_stack([centred @ axes.astype(np.float32), np.ones(count, np.float32)])
    penalties = np.append(np.full(len(axes), l2_reg), 0)[:, None]
    scales = (np.outer(np.append(spreads.clip(0), count), rates * (1 - rates)) + penalties) ** -0.5
    targets = truth.astype(np.float32)

    def objective(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights = point.reshape(scales.shape) * scales
        logits = design @ weights.astype(np.float32)
        probabilities, normalisers = _link(logits, exclusive)
        loss = normalisers.sum(dtype=np.float64) - logits[truth].sum(dtype=np.float64)
        gradient = design.T @ (probabilities - targets) + penalties * weights
        return loss + (penalties * weights**2).sum() / 2, (gradient * scales).ravel()

    start = np.zeros_like(scales)
    start[-1] = np.log(rates if exclusive else rates / (1 - rates)) / scales[-1]
    # L-BFGS-B would wake SciPy's own BLAS threads, which then fight NumPy's for the cores.
    found = minimize(objective, start.ravel(), jac=True, method="CG", tol=1e-2).x
    solution = found.reshape(scales.shape) * scales
    weights = (axes @ solution[:-1]).astype(np.float32)
    head = Head(weights, (solution[-1] - centre @ weights).astype(np.float32), exclusive)
    if exclusive:
        return head
    return head._replace(threshold=_best_threshold(head, head.probabilities(vectors), truth))


def label_metrics(head: Head, vectors: Float32Array, truth: BoolArray) -> dict[str, float]:
    """Return the accuracy or the micro F1, and the macro F1, of the head's decisions.

    Where vertices have several labels, the `top_k` metrics also score the choice of each vertex's k
    likeliest labels, with k its true number of labels, as the literature does.
    """
    probabilities = head.probabilities(vectors)
    macro, micro = f1(head.decide(probabilities), truth)
    if head.exclusive:  # with one label for each vertex, the micro F1 is the accuracy
        return {"accuracy": micro, "macro_f1": macro}
    macro_top_k, micro_top_k = f1(top_labels(probabilities, truth.sum(axis=1)), truth)
    return {
        "macro_f1": macro,
        "micro_f1": micro,
        "macro_f1_top_k": macro_top_k,
        "micro_f1_top_k": micro_top_k,
    }


def baseline_metrics(
    rates: NDArray[np.floating], exclusive: bool, truth: BoolArray
) -> dict[str, float]:
    """Return `label_metrics` for a head that knows only each label's frequency."""
    rates = rates.clip(1e-9, 1 - 1e-9)
    biases = np.log(rates if exclusive else rates / (1 - rates)).astype(np.float32)
    head = Head(np.zeros((0, len(rates)), np.float32), biases, exclusive, 1.0 if exclusive else 0.5)
    return label_metrics(head, np.zeros((len(truth), 0), np.float32), truth)


def top_labels(scores: NDArray[np.floating], counts: NDArray[np.integer]) -> BoolArray:
    """Mark the `counts[i]` highest scores in each row i of `scores`."""
    chosen: BoolArray = np.argsort(-scores, axis=1, kind="stable").argsort(axis=1) < counts[:, None]
    return chosen


def f1(chosen: BoolArray, truth: BoolArray) -> tuple[float, float]:
    """Return the macro and the micro F1. A label that is never true or chosen is left out."""
    hits, sizes = (chosen & truth).sum(axis=0), chosen.sum(axis=0) + truth.sum(axis=0)
    macro = np.mean(2 * hits[sizes > 0] / sizes[sizes > 0])
    micro = 2 * hits.sum() / sizes.sum()
    return float(macro), float(micro)


def _best_threshold(head: Head, probabilities: Float32Array, truth: BoolArray) -> float:
    """Return the threshold, from 0.05 to 0.5 in steps of 0.05, with the best micro F1."""

    def score(threshold: float) -> float:
        return f1(head._replace(threshold=threshold).decide(probabilities), truth)[1]

    return max((twentieths / 20 for twentieths in range(10, 0, -1)), key=score)


def _link(logits: Float32Array, exclusive: bool) -> tuple[Float32Array, Float32Array]:
    """Apply the softmax or the sigmoid, and return the probabilities and the log normalisers."""
    if exclusive:
        top = logits.max(axis=1, keepdims=True)
        masses = np.exp(logits - top)
        totals = masses.sum(axis=1, keepdims=True)
        return masses / totals, top + np.log(totals)
    small = np.exp(-np.abs(logits))
    return np.maximum(small, logits > 0) / (1 + small), np.maximum(logits, 0) + np.log(1 + small)

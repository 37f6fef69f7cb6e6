"""Predict links: hold edges out, score and rank pairs of vertices, and measure the result.

A *negative* is a non-edge that training drew. A vertex's *strength* is the total weight of its
edges. A *side* is one of the two sets of vertices of a bipartite graph, or all of any other graph.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.graph import _kernels
from joinfit.graph.adjacency import Adjacency, Float32Array, Graph, Int32Array

_MAX_PAIRS = 200_000  # held-out edges that the AUC is taken on
_MAX_RANKED = 1_000  # vertices that recall is taken on; each is scored against a whole side
_BLOCK_SCORES = 1 << 22


class LinkScorer(NamedTuple):
    """Scores a pair (u, v) as `vectors[u] @ vectors[v] + priors[u] + priors[v]`.

    Popular vertices are drawn as negatives more often, which takes their popularity out of the dot
    product. The prior, the logarithm of that rate, puts it back.
    """

    vectors: Float32Array
    priors: Float32Array

    def of_pairs(self, pairs: Int32Array) -> Float32Array:
        """Return the score of each row of `pairs`, which has shape (m, 2)."""
        dots = np.empty(len(pairs), np.float32)
        _kernels.pair_dots(self.vectors, pairs.ravel(), dots, 0, len(pairs))
        dots += self.priors[pairs].sum(axis=1)
        return dots

    def best_new(
        self,
        vertices: Sequence[int],
        partners: slice,
        neighbours: Callable[[int], Int32Array],
        k: int,
    ) -> Iterator[tuple[NDArray[np.intp], Float32Array]]:
        """Yield, for each vertex, its `k` best new partners and their scores.

        The candidates are the range `partners`, less the vertex itself and its `neighbours`.
        """
        first, others = partners.start, self.vectors[partners]
        step = max(1, _BLOCK_SCORES // len(others))
        for start in range(0, len(vertices), step):
            batch = list(vertices[start : start + step])
            block = self.vectors[batch] @ others.T
            block += self.priors[partners]
            for vertex, scores in zip(batch, block, strict=True):
                scores[neighbours(vertex) - first] = -np.inf
                if first <= vertex < partners.stop:
                    scores[vertex - first] = -np.inf
                best = top_k(scores, k)
                yield best + first, scores[best] + self.priors[vertex]


def link_priors(graph: Adjacency, power: float) -> Float32Array:
    """Return each vertex's prior: `power` × log(its strength / the mean strength)."""
    strengths = graph.undirected.strengths
    floor = strengths[strengths > 0].min() / 2
    return np.asarray(power * np.log(np.maximum(strengths, floor) / strengths.mean()), np.float32)


def row_lengths(vectors: Float32Array) -> Float32Array:
    """Return each row's Euclidean length, raised above zero so that it can be divided by."""
    lengths: Float32Array = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.maximum(lengths, np.float32(1e-18))


def nearest_rows(
    vectors: Float32Array, lengths: Float32Array, row: int, among: slice, k: int
) -> tuple[NDArray[np.intp], Float32Array]:
    """Return the `k` other rows in `among` with the highest cosine to `row`, and the cosines."""
    cosines = vectors[among] @ (vectors[row] / lengths[row]) / lengths[among]
    cosines[row - among.start] = -np.inf
    best = top_k(cosines, k)
    return best + among.start, cosines[best]


def top_k(scores: Float32Array, k: int) -> NDArray[np.intp]:
    """Return the positions of the `k` highest finite scores, best first and ties in order."""
    k = min(k, len(scores))
    found = np.flatnonzero((scores >= np.partition(scores, -k)[-k]) & (scores > -np.inf))
    return found[np.argsort(-scores[found], kind="stable")[:k]]


def hold_out_edges(graph: Adjacency, fraction: float, seed: int) -> tuple[Adjacency, Int32Array]:
    """Return the graph without about `fraction` of its edges, and those edges.

    An edge and its reverse are held out together, since the score cannot tell them apart. Each
    vertex gets a random odd number, and an edge is chosen by the product of its ends' numbers
    modulo 2³², which is the same in both directions.
    """
    numbers = np.random.default_rng([seed, 1]).integers(2**32, size=graph.size, dtype=np.uint32) | 1
    return graph.hold_out(
        lambda sources, targets, share: (
            numbers[sources] * numbers[targets] < np.uint32(share * 2**32)
        ),
        fraction,
    )


def link_metrics(
    scorer: LinkScorer, whole: Adjacency, trained_on: Adjacency, held: Int32Array, k: int, seed: int
) -> dict[str, float]:
    """Measure how well `scorer` finds the `held` edges, which `trained_on` lacks and `whole` has.

    The metrics are the AUC and, on a bipartite graph, the recall at `k`. Each is also given, as
    `popular_...`, for a ranking by degree alone.
    """
    rng = np.random.default_rng([seed, 2])
    degrees = np.log1p(trained_on.undirected.degrees).astype(np.float32)
    scorers = {"": scorer, "popular_": LinkScorer(np.zeros((whole.size, 1), np.float32), degrees)}
    edges = rng.permutation(held)[:_MAX_PAIRS]
    # Each edge is set against a non-edge that has the same first end.
    non_edges = np.tile(edges, (1 + 1_000 // len(edges), 1))
    non_edges[:, 1] = rng.integers(whole.split, whole.size, size=len(non_edges))
    non_edges = non_edges[
        (non_edges[:, 0] != non_edges[:, 1]) & ~whole.undirected.has_edges(non_edges)
    ]

    metrics = {}
    if len(non_edges):
        for prefix, candidate in scorers.items():
            metrics[f"{prefix}auc"] = auc(candidate.of_pairs(edges), candidate.of_pairs(non_edges))
    if whole.split:  # the graph is bipartite, and its second side starts at this vertex
        held_graph = Graph.from_edges(held[:, 0], held[:, 1], size=whole.size, directed=True)
        vertices = rng.permutation(np.flatnonzero(held_graph.degrees))[:_MAX_RANKED].tolist()
        for prefix, candidate in scorers.items():
            found = candidate.best_new(vertices, whole.partners_of(0), trained_on.neighbours, k)
            recalls = [
                np.isin(held_graph.neighbours(vertex), best).mean()
                for vertex, (best, _) in zip(vertices, found, strict=True)
            ]
            metrics[f"{prefix}recall_at_k"] = float(np.mean(recalls))
        metrics["k"] = k
    return metrics


def auc(positives: Float32Array, negatives: Float32Array) -> float:
    """Return the chance that a positive outscores a negative, with a tie counting as half."""
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives) + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / (2 * len(ordered)))

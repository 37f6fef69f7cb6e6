"""The losses of the linear models, as functions of some rows' scores and labels.

A loss returns three arrays: each row's loss L(s, y), its slope ∂L/∂s, and its curvature ∂²L/∂s².
With one score for a row, all the arrays have shape (n_rows,), and a class label is +1 or −1.

With a score for each class, the scores, slopes and curvatures have shape (n_rows, n_classes), and
a label is the index of a class. The curvatures are then the diagonal of each row's Hessian.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats

Derivatives = tuple[Floats, Floats, Floats]  # the values, the slopes and the curvatures
Loss = Callable[[Floats, Floats], Derivatives]


def logistic(scores: Floats, labels: Floats) -> Derivatives:
    """Compute L = log(1 + exp(−ys)).

    With p = 1 / (1 + exp(ys)), the probability of the wrong class, L' = −yp and L'' = p(1 − p).
    All three come from one exponential, which cannot overflow.
    """
    margins = scores * labels
    odds = np.exp(-np.abs(margins))  # of the less likely class
    p_likelier = 1 / (1 + odds)
    p_wrong = np.maximum(odds, margins < 0) * p_likelier  # the maximum is a faster np.where
    return np.log1p(odds) - np.minimum(margins, 0), -labels * p_wrong, odds * p_likelier**2


def multinomial(scores: Floats, labels: Floats) -> Derivatives:
    """Compute L = log Σ_k exp(s_k) − s_y.

    With p = softmax(s), the slope by s_k is p_k − [k = y], and the curvature is p_k (1 − p_k).
    """
    by_class = np.ascontiguousarray(scores.T)  # NumPy reduces short rows slowly
    true_class = labels.astype(np.intp), np.arange(len(labels))
    by_class -= by_class.max(axis=0)
    probabilities = np.exp(by_class)
    totals = probabilities.sum(axis=0)
    probabilities /= totals
    curvatures = probabilities * (1 - probabilities)
    slopes = probabilities
    slopes[true_class] -= 1
    return np.log(totals) - by_class[true_class], slopes.T, curvatures.T


def exponential(scores: Floats, labels: Floats) -> Derivatives:
    """Compute L = exp(−ys), with L' = −yL and L'' = L. Its minimum is at half the log-odds."""
    values = np.exp(-scores * labels)
    return values, -labels * values, values


def multiclass_exponential(scores: Floats, labels: Floats) -> Derivatives:
    """Compute SAMME's loss, L = exp(mean(s) − s_y). At its minimum, softmax(s) is the probability.

    With r_k = 1 / n_classes − [k = y], the slope by s_k is r_k L, and the curvature is r_k² L.
    """
    rates = 1 / scores.shape[1] - (labels[:, None] == np.arange(scores.shape[1]))
    values = np.exp(np.einsum("ik,ik->i", rates, scores))
    slopes = rates * values[:, None]
    return values, slopes, slopes * rates


def poisson(scores: Floats, labels: Floats) -> Derivatives:
    """Compute half the Poisson deviance, L = μ − y + y log(y / μ), for the mean μ = exp(s).

    A perfect fit has no loss. L' = μ − y, and L'' = μ.
    """
    means = np.exp(scores)
    slopes = means - labels
    return slopes + labels * (_safe_log(labels) - scores), slopes, means


def hinge(scores: Floats, labels: Floats, smoothing: float = 1) -> Derivatives:
    """Compute a smoothed hinge, which tends to max(u, 0) for u = 1 − ys as `smoothing` falls.

    The hinge is (u + |u|) / 2. Here |u| is replaced by r = √(u² + smoothing²), so L = (u + r) / 2,
    L' = −yL / r and L'' = smoothing² / 2r³.
    """
    shortfalls = 1 - scores * labels
    magnitudes = np.sqrt(shortfalls**2 + smoothing**2)
    values = (shortfalls + magnitudes) / 2
    return values, -labels * values / magnitudes, smoothing**2 / 2 / (magnitudes**2 * magnitudes)


class LossTerm(NamedTuple):
    """One term of a loss, of the form sign · coefficient(y) · f(s).

    f(s) is exp(rates · s) if there are `rates`, the score itself if `is_linear`, and otherwise 1.
    """

    coefficient: Callable[[Floats], Floats]  # it is never negative
    rates: Floats | None = None  # shape (width,)
    is_linear: bool = False
    sign: float = 1


def factorised_terms(loss: Loss, width: int) -> list[LossTerm]:
    """Write a loss as terms that can be summed over a join without listing its rows.

    A score is a sum over relations, so its exponential is a product over them, and a sum of
    products can be pushed past a join. The logistic loss and the hinge have no such terms, so their
    list is empty.
    """
    one = np.ones(1)
    if loss is exponential:
        return [LossTerm(lambda y: (1 + y) / 2, -one), LossTerm(lambda y: (1 - y) / 2, one)]
    if loss is multiclass_exponential:
        rates = 1 / width - np.eye(width)
        return [LossTerm(partial(np.equal, k), rates[k]) for k in range(width)]
    if loss is poisson:  # exp(s) − ys + (y log y − y + 1) − 1, so that no coefficient is negative
        return [
            LossTerm(np.ones_like, one),
            LossTerm(lambda y: y, is_linear=True, sign=-1),
            LossTerm(lambda y: y * (_safe_log(y) - 1) + 1),
            LossTerm(np.ones_like, sign=-1),
        ]
    return []


def _safe_log(labels: Floats) -> Floats:
    """Take a logarithm that is finite at 0, so that y log y is 0 there."""
    return np.log(np.maximum(labels, 1e-300))

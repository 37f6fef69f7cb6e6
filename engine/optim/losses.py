"""Losses: functions of some rows' scores and labels.

Each gives every row's loss, and its first and second derivatives by the score. Of two classes, the
label is 1 or -1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.errors import OptionError

Derivatives = tuple[Floats, Floats, Floats]
Loss = Callable[[Floats, Floats], Derivatives]


def logistic(scores: Floats, labels: Floats) -> Derivatives:
    margins = scores * labels
    small = np.exp(-np.abs(margins))
    likelier = 1 / (1 + small)
    wrong = np.maximum(small, margins < 0) * likelier
    return np.log1p(small) - np.minimum(margins, 0), -labels * wrong, small * likelier**2


def multinomial(scores: Floats, labels: Floats) -> Derivatives:
    """A row has a score for each class, and its label is a class's place."""
    by_class = np.ascontiguousarray(scores.T)  # NumPy reduces short rows slowly
    own = labels.astype(np.intp), np.arange(len(labels))
    by_class -= by_class.max(axis=0)
    chances = np.exp(by_class)
    totals = chances.sum(axis=0)
    chances /= totals
    curvatures = chances * (1 - chances)
    chances[own] -= 1
    return np.log(totals) - by_class[own], chances.T, curvatures.T


def exponential(scores: Floats, labels: Floats) -> Derivatives:
    values = np.exp(-scores * labels)
    return values, -labels * values, values


def multiclass_exponential(scores: Floats, labels: Floats) -> Derivatives:
    """SAMME's: of the true class's lead over the mean score. Softmax gives its probabilities."""
    rates = 1 / scores.shape[1] - (labels[:, None] == np.arange(scores.shape[1]))
    values = np.exp(np.einsum("ik,ik->i", rates, scores))
    slopes = rates * values[:, None]
    return values, slopes, slopes * rates


def poisson(scores: Floats, labels: Floats) -> Derivatives:
    """Half the deviance, so that a perfect fit has no loss."""
    means = np.exp(scores)
    slopes = means - labels
    return slopes + labels * (_log(labels) - scores), slopes, means


class Product(NamedTuple):
    """A term of a loss: `sign` × `size`(label), times exp(`rates` · scores) or the score or 1."""

    size: Callable[[Floats], Floats]  # never negative
    rates: Floats | None = None
    linear: bool = False
    sign: float = 1


def products(loss: Loss, width: int) -> list[Product]:
    """The terms of a loss that is a sum of products over relations. Any other has none."""
    one = np.ones(1)
    if loss is exponential:
        return [Product(lambda y: (1 + y) / 2, -one), Product(lambda y: (1 - y) / 2, one)]
    if loss is multiclass_exponential:
        rates = 1 / width - np.eye(width)
        return [Product(partial(np.equal, k), rates[k]) for k in range(width)]
    if loss is poisson:
        return [
            Product(np.ones_like, one),
            Product(lambda y: y, linear=True, sign=-1),
            Product(lambda y: y * (_log(y) - 1) + 1),
            Product(np.ones_like, sign=-1),
        ]
    return []


def _log(labels: Floats) -> Floats:
    return np.log(np.maximum(labels, 1e-300))


@dataclass(frozen=True)
class OwnLoss:
    """A user's function, whose every answer is checked. It may leave the second derivative out."""

    function: Callable[[Floats, Floats], Any]

    def __call__(self, scores: Floats, labels: Floats) -> Derivatives:
        values, slopes, *given = self._answer(scores, labels)
        curvatures = given[0] if given else self._change(scores, labels, 1, 1e-2)
        # Only the preconditioner sees these, and it must be positive where the loss is straight.
        least = 1e-4 * np.abs(slopes) / (1 + np.abs(scores))
        return values, slopes, np.fmax(np.where(np.isfinite(curvatures), curvatures, 0), least)

    def check(self, labels: Floats) -> None:
        """Refuse a derivative that is not that of the loss, on which the solver would stall."""
        scores = np.random.default_rng(0).uniform(-2, 2, len(labels))
        with np.errstate(all="ignore"):
            values, slopes, *_ = self._answer(scores, labels)
            measured = self._change(scores, labels, 0, 1e-5)
        for i in np.flatnonzero(~np.isfinite(values + slopes)):
            raise _malformed(f"is not finite at the score {scores[i]:.3g} and label {labels[i]:g}")
        wrong = np.abs(measured - slopes) > 1e-3 * np.abs(slopes) + 1e-6 * (np.abs(values) + 1e-3)
        if wrong.sum() > max(len(labels) // 100, 1):  # a few may lie on a kink
            i = wrong.argmax()
            raise _malformed(
                f"gives the derivative {slopes[i]:.4g} at the score {scores[i]:.3g} and label"
                f" {labels[i]:g}, but its values change at a rate of {measured[i]:.4g} there"
            )

    def _change(self, scores: Floats, labels: Floats, which: int, step: float) -> Floats:
        above, below = (self._answer(scores + way, labels)[which] for way in (step, -step))
        return (above - below) / (2 * step)

    def _answer(self, scores: Floats, labels: Floats) -> list[Floats]:
        try:
            answer = self.function(scores.copy(), labels.copy())
            arrays = list(map(np.asarray, answer if isinstance(answer, tuple | list) else [answer]))
        except Exception as error:
            raise _malformed(f"raised {type(error).__name__}: {error}") from error
        if len(arrays) not in (2, 3):
            raise _malformed(f"returned {len(arrays)} value{'s' * (len(arrays) != 1)}")
        for array in arrays:
            if array.shape != scores.shape or array.dtype.kind not in "fiub":
                raise _malformed(
                    f"returned {array.dtype} of shape {array.shape} for {len(scores)} rows"
                )
        return [array.astype(float, copy=False) for array in arrays]


def _malformed(fault: str) -> OptionError:
    return OptionError(
        f"option loss: the function {fault}. loss(scores, labels) takes two arrays, and returns"
        " each row's loss, its derivative by the score, and optionally its second derivative"
    )

"""A loss that the user gives as a Python function, wrapped so that its faults get clear errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.optim.losses import Derivatives
from joinfit.errors import OptionError

_VALUES, _SLOPES = 0, 1  # their positions in the function's result
_CHECKED_ROWS = 200
_ROWS_ON_A_KINK = 2  # of those checked, which may disagree with a finite difference


@dataclass(frozen=True)
class CustomLoss:
    """A `Loss` that calls the user's function, and checks each of its results.

    The function may leave out the curvatures. They are then finite differences of its slopes.
    """

    function: Callable[[Floats, Floats], Any]

    @classmethod
    def checked(cls, function: Callable[[Floats, Floats], Any], labels: Floats) -> Self:
        """Wrap a function, after trying it on some of the `labels` at random scores.

        A slope that is not the derivative of the loss is refused, as the solver would stall on it.
        """
        loss = cls(function)
        loss._check_derivative(labels)
        return loss

    def __call__(self, scores: Floats, labels: Floats) -> Derivatives:
        values, slopes, *given = self._call(scores, labels)
        curvatures = given[0] if given else self._differentiate(_SLOPES, scores, labels, 1e-2)
        # Only the preconditioner sees these, and it must be positive where the loss is straight.
        floor = 1e-4 * np.abs(slopes) / (1 + np.abs(scores))
        return values, slopes, np.fmax(np.where(np.isfinite(curvatures), curvatures, 0), floor)

    def _check_derivative(self, labels: Floats) -> None:
        labels = np.resize(labels, _CHECKED_ROWS)
        scores = np.random.default_rng(0).uniform(-2, 2, _CHECKED_ROWS)
        with np.errstate(all="ignore"):
            values, slopes, *_ = self._call(scores, labels)
            measured = self._differentiate(_VALUES, scores, labels, 1e-5)
        finite = np.isfinite(values + slopes)
        if not finite.all():
            i = finite.argmin()
            raise _malformed(f"is not finite at the score {scores[i]:.3g} and label {labels[i]:g}")
        wrong = np.abs(measured - slopes) > 1e-3 * np.abs(slopes) + 1e-6 * (np.abs(values) + 1e-3)
        if wrong.sum() > _ROWS_ON_A_KINK:
            i = wrong.argmax()
            raise _malformed(
                f"gives the derivative {slopes[i]:.4g} at the score {scores[i]:.3g} and label"
                f" {labels[i]:g}, but its values change at a rate of {measured[i]:.4g} there"
            )

    def _differentiate(self, output: int, scores: Floats, labels: Floats, step: float) -> Floats:
        """Return the central difference of one of the function's outputs."""
        above = self._call(scores + step, labels)[output]
        below = self._call(scores - step, labels)[output]
        return (above - below) / (2 * step)

    def _call(self, scores: Floats, labels: Floats) -> list[Floats]:
        try:
            result = self.function(scores.copy(), labels.copy())
            arrays = list(map(np.asarray, result if isinstance(result, tuple | list) else [result]))
        except Exception as error:
            raise _malformed(f"raised {type(error).__name__}: {error}") from error
        if len(arrays) not in (2, 3):
            count = "1 value" if len(arrays) == 1 else f"{len(arrays)} values"
            raise _malformed(f"returned {count}")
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

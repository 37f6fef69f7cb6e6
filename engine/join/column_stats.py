"""Compute the mean and variance of each number from its sums, and decide which are constant.

A numeric feature x is summed less its *shift* s, a typical value. With n the weight of the rows
where x is not NULL,

    mean = s + Σ(x - s) / n        variance = (Σ(x - s)² - (Σ(x - s))² / n) / all rows

The subtraction cancels digits if s is far from the mean, so how many it cancels is reported too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from joinfit.engine.arrays import Flags, Floats
from joinfit.engine.join.bad_values import refuse_bad_values
from joinfit.planner.features.roles import Feature, Features
from joinfit.planner.features.values import INTEGERS, TIMES

CONSTANT_VARIANCE = 1e-12  # as a share of the mean square about the shift: what summing leaves
LOST_DIGITS = 5  # more than these, and sums are taken again about nearer shifts

_NO_WEIGHT = 1e-13  # as a share of all the rows: what rounding leaves of a column of NULLs
_EPSILON = 1e-17  # no variance is known to less than this share of its mean square
# Below these a value, or a square, is taken for 0, well before a product of them would underflow.
_TINY_MEAN, _TINY_VARIANCE, _TINY_DIVISOR = 1e-80, 1e-170, 1e-150

# The standard deviation that rounding can give a constant, as a share of its size. A float8 may
# have been through a long calculation, so it is allowed some hundreds of units in the last place.
# A float4 has so few digits that it is allowed only two. Integers and times are exact.
_FLOAT8_ROUNDING = 1e-13
_ROUNDING_BY_TYPE = {
    **dict.fromkeys(("float4", "_float4", "vector", "halfvec"), 2.4e-7),
    **dict.fromkeys((*INTEGERS, *(f"_{name}" for name in INTEGERS), *TIMES, "money"), 0.0),
}


def is_constant(
    numbers: Sequence[Feature], means: Floats | float, deviations: Floats | float
) -> Flags:
    """Return whether each number varies by no more than the rounding of its SQL type.

    `means` and `deviations` are those of the values that are not NULL, with one entry for each of
    `numbers` along the last axis. `net * 1.2 / net` is constant by this test, and a float8 near
    4e9 with a deviation of 1 is not.
    """
    rounding = np.array([_ROUNDING_BY_TYPE.get(n.type_name, _FLOAT8_ROUNDING) for n in numbers])
    return np.asarray(deviations <= rounding * np.abs(means))


@dataclass(frozen=True)
class ColumnStats:
    """The statistics of each column, along the last axis. Each NULL is filled in by the mean."""

    rows: Any  # their total weight: a number, or of shape (groups, 1) for several groups
    means: Floats
    offsets: Floats  # the means less the shifts, to full precision
    variances: Floats  # as they were summed, so a constant column may have a trace
    all_null: Flags
    constant: Flags
    lost_digits: float  # the most that cancelled in any column's variance

    @classmethod
    def of(
        cls,
        features: Features,
        rows: float | Floats,
        shifts: Floats,
        present: Floats,
        sums: Floats,
        squares: Floats,
    ) -> "ColumnStats":
        """Compute the statistics from weighted sums, in the precision of those sums.

        `present` is the weight of the rows where each number is not NULL. `sums` and `squares`
        are of its values less its shift.
        """
        all_null = present <= _NO_WEIGHT * rows
        present = np.where(all_null, 1, present)
        offsets = np.where(all_null, -shifts, sums / present)
        means, squares = shifts + offsets, squares / rows
        with np.errstate(over="ignore", invalid="ignore"):
            variances = np.where(all_null, 0, np.maximum(squares - sums / rows * offsets, 0))
            constant = is_constant(features.numbers, means, np.sqrt(variances * rows / present))
        constant |= variances <= CONSTANT_VARIANCE * squares + _TINY_VARIANCE
        lost = digits_lost(squares, variances)
        return cls(rows, means, offsets, variances, all_null, constant, lost)

    @property
    def real_variances(self) -> Floats:
        """The variances, with exactly 0 for a constant column."""
        return np.where(self.constant, 0, self.variances).astype(np.float64)

    def usable(self, centred: bool | Flags) -> Flags:
        """Return which numbers can have a weight: a constant can, unless it is centred or 0."""
        vanishes = centred | (abs(self.means) < _TINY_MEAN)
        return np.asarray(~(self.all_null | (self.constant & vanishes)))

    def check(self, features: Features) -> None:
        """Raise a DataError if some column's values were too large to be squared."""
        refuse_bad_values(features, overflowed_columns=np.flatnonzero(~np.isfinite(self.variances)))


@np.errstate(over="ignore", invalid="ignore")
def digits_lost(squares: Floats, variances: Floats) -> float:
    """Return the most decimal digits that cancel in getting a variance from its mean square."""
    ratios = squares / np.maximum(variances, _EPSILON * squares + _TINY_DIVISOR)
    return float(np.log10(max(ratios.max(), 1)))

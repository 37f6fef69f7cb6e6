"""The mean and variance of each number in some rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from joinfit.engine.arrays import Flags, Floats
from joinfit.errors import DataError
from joinfit.planner.features import Feature, Features

CONSTANT_VARIANCE = 1e-12  # as a share of the mean square about the shift: what rounding leaves
LOST_DIGITS = 5  # more than these, and sums are taken again about nearer shifts


@dataclass(frozen=True)
class Spread:
    """By slot, along the last axis. Each NULL is filled in by the mean."""

    rows: Any  # by weight: a number, or a column of them for a stack of spreads
    means: Floats
    offsets: Floats  # the means less the shifts, to full precision
    variances: Floats
    all_null: Flags
    constant: Flags
    lost_digits: float  # by the square of the number that is furthest from its shift

    @classmethod
    def of(
        cls, rows: float | Floats, shifts: Floats, present: Floats, sums: Floats, squares: Floats
    ) -> "Spread":
        """`present` is the weight of the rows where each is not NULL. Sums are about the shifts."""
        all_null = present <= 1e-13 * rows
        offsets = np.where(all_null, -shifts, sums / np.where(all_null, 1, present))
        squares = squares / rows
        with np.errstate(over="ignore", invalid="ignore"):
            variances = np.where(all_null, 0, np.maximum(squares - sums / rows * offsets, 0))
            ratios = squares / np.maximum(variances, 1e-17 * squares + 1e-150)
        constant = variances <= CONSTANT_VARIANCE * squares + 1e-170
        lost = float(np.log10(max(ratios.max(), 1)))
        return cls(rows, shifts + offsets, offsets, variances, all_null, constant, lost)

    def check(self, features: Features) -> None:
        if not np.isfinite(self.variances).all():
            raise too_great(features.numbers[np.isfinite(self.variances).argmin()])


def too_great(feature: Feature) -> DataError:
    return DataError(
        f'the values of column "{feature.column}" are too large for their powers to be summed:'
        " divide them by a constant"
    )

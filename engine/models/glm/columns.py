"""The columns of a design: the constant, the standardised numbers, then every level."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.column_stats import ColumnStats


@dataclass(frozen=True)
class Columns:
    """A number's column is its slot, and the constant has the label's.

    Weights have a row for each column. The solver always sees numbers of unit variance, so without
    `standardize` it is the penalty that is scaled.
    """

    total: float  # the weight of the training rows
    means: Floats  # by slot
    variances: Floats  # by slot, with NULLs filled in; exactly 0 for a constant column
    all_null: NDArray[np.bool_]  # by slot
    offsets: Ints  # the first column of each category, and the end of the last
    intercept: bool
    standardize: bool

    @classmethod
    def of(cls, spread: ColumnStats, offsets: Ints, intercept: bool, standardize: bool) -> Self:
        """Make the columns of some rows from their statistics, of which the label's are unused."""
        means, variances = np.append(0, spread.means[1:]), np.append(0, spread.real_variances[1:])
        return cls(spread.rows, means, variances, spread.all_null, offsets, intercept, standardize)

    @property
    def slots(self) -> int:
        return len(self.means)

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def centres(self) -> Floats:
        return self.means * self.intercept

    @cached_property
    def factors(self) -> Floats:
        """What each centred number is multiplied by: 0 for one that can have no weight."""
        varies = self.variances > 0
        usable = varies if self.intercept else varies | (self.means != 0)
        factors = usable / np.sqrt(np.where(varies, self.variances, 1))
        factors[0] = self.intercept
        return factors

    @cached_property
    def standard(self) -> Floats:
        """How the kernels standardise."""
        return np.array([self.centres, self.factors, (self.means - self.centres) * self.factors])

    @cached_property
    def penalised(self) -> Floats:
        """What each weight's square counts for in the penalty, as a column."""
        shares = np.ones(self.size)
        if not self.standardize:
            shares[: self.slots] = np.where(self.factors > 0, self.factors**2, 1)
        shares[0] = 0
        return shares[:, None]

    def in_own_units(self, weights: Floats) -> tuple[Floats, Floats, list[Floats]]:
        """The constant's weights, those of the centred numbers by slot, and each category's."""
        numbers, *levels = np.split(weights, self.offsets[:-1])
        numbers = numbers * self.factors[:, None]
        constant = numbers[0].copy()
        numbers[0] = 0
        return constant, numbers, levels

    def carried(self, weights: Floats, other: "Columns") -> Floats:
        """Weights that were fitted with `other`, as a start for these."""
        carried = weights.copy()
        own = weights[: self.slots] * other.factors[:, None]
        used = self.factors[:, None] > 0
        carried[: self.slots] = own * used / np.where(used, self.factors[:, None], 1)
        carried[0] += (self.centres - other.centres) @ own
        return carried

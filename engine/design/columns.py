"""The columns of a design matrix, and the map between its weights and the query's own units."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.column_stats import ColumnStats


class RawWeights(NamedTuple):
    """Weights that apply to numbers which are centred, but still in the query's own units."""

    intercept: Floats  # shape (width,)
    numbers: Floats  # shape (n_numbers, width); the first row, which is the label's, is 0
    levels: list[Floats]  # for each category, shape (n_levels, width)


@dataclass(frozen=True)
class DesignColumns:
    """The layout and the standardisation of a design matrix's columns.

    Column j < n_numbers holds `Features.numbers[j]`, standardised as

        z_j = (x_j − centres[j]) · inverse_scales[j],

    with a NULL taken as the mean. The label is number 0 and is no feature, so column 0 holds the
    intercept's constant in its place. After the numbers comes an indicator column for each level of
    each category. A weight matrix has shape (size, width): a row for each column.

    The solver always sees numbers of unit variance. With `standardize` off, it is the penalty that
    is scaled, so that it falls on the weights in the numbers' own units.
    """

    stats: ColumnStats  # of the rows that the columns were standardised on
    offsets: Ints  # the first column of each category, and then the end of the last
    fit_intercept: bool
    standardize: bool

    @property
    def n_numbers(self) -> int:
        """The number of columns before the first level, with the intercept's."""
        return int(self.offsets[0])

    @property
    def size(self) -> int:
        """The number of columns."""
        return int(self.offsets[-1])

    @cached_property
    def means(self) -> Floats:
        """The mean of each number, with 0 in the label's place."""
        return np.append(0, self.stats.means[1:])

    @cached_property
    def variances(self) -> Floats:
        """The variance of each number, with exactly 0 for a constant and in the label's place."""
        return np.append(0, self.stats.real_variances[1:])

    @cached_property
    def centres(self) -> Floats:
        """What is subtracted from each number. Only an intercept can make up for centring."""
        return self.means if self.fit_intercept else np.zeros(self.n_numbers)

    @cached_property
    def inverse_scales(self) -> Floats:
        """What each centred number is multiplied by. It is 0 for one that can have no weight."""
        varies = self.variances > 0
        usable = varies if self.fit_intercept else varies | (self.means != 0)
        inverse_scales = usable / np.sqrt(np.where(varies, self.variances, 1))
        inverse_scales[0] = self.fit_intercept
        return inverse_scales

    @cached_property
    def standardisation(self) -> Floats:
        """The kernels' three rows: the centres, the inverse scales, and the value of a NULL."""
        null_values = (self.means - self.centres) * self.inverse_scales
        return np.array([self.centres, self.inverse_scales, null_values])

    @cached_property
    def penalty_scales(self) -> Floats:
        """The p in the penalty λ/2 · Σ_j p_j ‖W_j‖², of shape (size, 1). The intercept's is 0."""
        scales = np.ones(self.size)
        if not self.standardize:
            usable = self.inverse_scales > 0
            scales[: self.n_numbers] = np.where(usable, self.inverse_scales**2, 1)
        scales[0] = 0
        return scales[:, None]

    def unscale(self, weights: Floats) -> RawWeights:
        """Split a weight matrix by feature, and undo the scaling of the numbers."""
        numbers, *levels = np.split(weights, self.offsets[:-1])
        numbers = numbers * self.inverse_scales[:, None]
        intercept = numbers[0].copy()
        numbers[0] = 0
        return RawWeights(intercept, numbers, levels)

    def restandardise(self, weights: Floats, fitted_with: Self) -> Floats:
        """Convert weights from the columns `fitted_with` to these, so that no score changes.

        This turns a fit to some of the rows into a warm start for a fit to all of them.
        """
        converted = weights.copy()
        unscaled = weights[: self.n_numbers] * fitted_with.inverse_scales[:, None]
        usable = self.inverse_scales[:, None] > 0
        divisors = np.where(usable, self.inverse_scales[:, None], 1)
        converted[: self.n_numbers] = np.where(usable, unscaled / divisors, 0)
        converted[0] += (self.centres - fitted_with.centres) @ unscaled
        return converted

"""The normal equations of a linear model, formed from a join's covariance and not from its rows.

`Moments` holds Σ = Σ w h hᵀ, where h has 1, each number less its shift, a flag for each number
being NULL, and the levels. A standardised number, with NULL replaced by its mean, is a linear
function of h. So if the rows of C are those functions, the design's XᵀWX is just C Σ Cᵀ.
A number's *shift* is a typical value, which was subtracted before summing to keep precision.

Arrays "by column" follow `Features.numbers`, so the label comes first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.engine.scoring.metrics.from_moments import squared_error
from joinfit.engine.texts import Texts

_EXTENDED_SIZE = 100  # a system so small is formed in extended precision, at no cost to speak of


@dataclass(frozen=True)
class LinearFormula:
    """A fitted linear model, in the columns' own units."""

    intercept: float
    slopes: Floats  # by column; the label's is 0
    means: Floats  # by column: what a NULL is replaced by
    level_weights: Floats  # for every level of the moments, category by category

    def at(self, numbers: Floats) -> float:
        """Return the prediction for these numbers, before any level's weight is added."""
        return float(self.intercept + self.slopes.astype(np.longdouble) @ numbers)

    def squared_error(self, moments: Moments, folds: Iterable[int]) -> float:
        """Return the weighted sum of squared residuals over some folds."""
        return squared_error(
            moments, folds, self.intercept, self.slopes, self.means, self.level_weights
        )


class CovarianceDesign:
    """The features of some folds: numbers that are filled in, centred and scaled, and levels.

    The unknowns are the intercept if there is one, then the `used_columns`, then all the levels.
    Numbers are centred only if there is an intercept, and scaled only with `standardize`.
    """

    def __init__(
        self, moments: Moments, folds: Sequence[int], standardize: bool, intercept: bool
    ) -> None:
        self.moments = moments
        self.folds = folds
        self._intercept = intercept
        is_small = len(moments.shifts) + moments.offsets[-1] <= _EXTENDED_SIZE
        self._dtype: Any = np.longdouble if is_small else np.float64
        self.stats = stats = moments.column_stats(folds, self._dtype)
        self.total_weight: float = stats.rows
        self.row_count = moments.count(folds)
        self.scales = np.sqrt(np.where(standardize & ~stats.constant, stats.variances, 1))
        self.scales[0] = 1
        self.used_columns = np.flatnonzero(stats.usable(centred=intercept)[1:]) + 1

    @property
    def means(self) -> Floats:
        """The mean of each column."""
        return self.stats.means.astype(np.float64)

    @property
    def deviations(self) -> Floats:
        """The standard deviation of each column, which is exactly 0 for a constant."""
        return np.sqrt(self.stats.real_variances)

    @property
    def deviations_by_name(self) -> dict[str, float]:
        """The standard deviation of each number but the label."""
        names = (feature.name for feature in self.moments.features.numbers[1:])
        return dict(zip(names, self.deviations[1:].tolist(), strict=True))

    @cached_property
    def seen_levels(self) -> Ints:
        """The positions, among all the moments' levels, of those that some row here has."""
        return np.flatnonzero(self.system.level_counts)

    @cached_property
    def levels(self) -> list[Texts]:
        """The names of the `seen_levels`, by category."""
        moments, seen = self.moments, self.by_category(self.seen_levels)
        return [
            Texts.of(names).take(positions - start)
            for names, positions, start in zip(moments.levels, seen, moments.offsets, strict=False)
        ]

    def by_category(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Split an array that has a row for each of `seen_levels` into one for each category."""
        return np.split(values, np.searchsorted(self.seen_levels, self.moments.offsets))[1:-1]

    def columns_of(self, unknowns: Iterable[int]) -> list[int]:
        """Return the columns of some unknowns that are numbers. The intercept has none."""
        first_number = int(self._intercept)
        return [int(self.used_columns[i - first_number]) for i in unknowns if i >= first_number]

    @cached_property
    def system(self) -> NormalEquations:
        """The normal equations of the design's own folds."""
        return self.system_of(self.folds)

    def release(self) -> None:
        """Free the normal equations, which can be large. They are formed again if needed."""
        vars(self).pop("system", None)

    def system_of(self, folds: Sequence[int]) -> NormalEquations:
        """Return the normal equations of any folds, with this design's means and scales."""
        moments, first_number, offsets = self.moments, int(self._intercept), self.stats.offsets
        columns = [*self.used_columns.tolist(), 0]  # the label is one more row of C, the last
        shape = first_number + len(columns), value_position(len(moments.shifts))
        change = np.zeros(shape, self._dtype)  # C, whose first row is the intercept's
        change[:first_number, CONSTANT] = 1
        for row, column in zip(change[first_number:], columns, strict=True):
            row[CONSTANT] = -offsets[column] if self._intercept else moments.shifts[column]
            row[[value_position(column), missing_position(column)]] = 1, offsets[column]
            row /= self.scales[column]
        sigma = moments.sigma(folds)
        label = change[-1]
        return NormalEquations(
            sigma.with_numbers(change[:-1]),
            np.append(change[:-1] @ (sigma.numbers @ label), sigma.cross @ label),
            self._intercept,
            moments.offsets,
            moments.expansion,
            moments.rows(folds),
        )

    def formula(self, solution: Floats) -> LinearFormula:
        """Turn a solution of the normal equations into weights in the columns' own units."""
        first_number, columns = int(self._intercept), self.used_columns
        slopes: Floats = np.zeros(len(self.moments.shifts), self._dtype)
        first_level = first_number + len(columns)
        slopes[columns] = solution[first_number:first_level] / self.scales[columns]
        level_weights = solution[first_level:].astype(np.float64)
        means = self.stats.means
        intercept = solution[0] + means[0] - slopes @ means if self._intercept else 0
        return LinearFormula(float(intercept), slopes.astype(np.float64), self.means, level_weights)

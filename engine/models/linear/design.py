"""From moments to the normal equations, and from their solution back to a formula."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.covariance.moments import MISSING, VALUES, Moments
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.engine.texts import Texts

_EXTENDED_SIZE = 100  # a system so small is formed in extended precision, at no cost to speak of


@dataclass(frozen=True)
class Formula:
    """A fitted linear model. The arrays by number have the label first, with a weight of 0."""

    intercept: float
    weights: Floats  # by number
    means: Floats  # by number: what a NULL becomes
    level_weights: Floats  # by level, as the moments list them

    def at(self, numbers: Floats) -> float:
        """The prediction before any level's weight."""
        return float(self.intercept + self.weights.astype(np.longdouble) @ numbers)

    def squared_error(self, moments: Moments, folds: Iterable[int]) -> float:
        """The sum of squared residuals, which is a quadratic form in the moments."""
        signed = np.append(1, -self.weights[1:])
        numbers = np.empty(value_position(len(signed)))
        numbers[CONSTANT] = signed @ moments.shifts - self.intercept
        numbers[VALUES] = signed
        numbers[MISSING] = signed * (self.means - moments.shifts)
        levels = moments.expansion.T @ self.level_weights
        squares = (
            numbers @ own.numbers @ numbers + levels @ (own.half @ levels - own.cross @ numbers) * 2
            for own in map(moments.folds.__getitem__, folds)
        )
        return max(float(sum(squares)), 0)


class Design:
    """The features of some rows: numbers with their NULLs filled in, centred and scaled."""

    def __init__(
        self, moments: Moments, folds: Sequence[int], standardize: bool, intercept: bool
    ) -> None:
        self.moments = moments
        self.folds = folds
        self._intercept = intercept
        small = len(moments.shifts) + moments.offsets[-1] <= _EXTENDED_SIZE
        self._real: Any = np.longdouble if small else np.float64
        self.spread = spread = moments.spread(folds, self._real)
        self.rows: float = spread.rows
        self.count = moments.count(folds)  # of rows, whatever their weights
        self.scales = np.sqrt(np.where(standardize & ~spread.constant, spread.variances, 1))
        self.scales[0] = 1
        self.slots = np.flatnonzero(spread.usable(centred=intercept)[1:]) + 1

    @property
    def means(self) -> Floats:
        return self.spread.means.astype(np.float64)

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.spread.real_variances)

    @property
    def deviations_by_name(self) -> dict[str, float]:
        names = (feature.name for feature in self.moments.features.numbers[1:])
        return dict(zip(names, self.deviations[1:].tolist(), strict=True))

    @cached_property
    def trained(self) -> Ints:
        """The levels that some row has."""
        return np.flatnonzero(self.system.level_counts)

    @cached_property
    def levels(self) -> list[Texts]:
        """Those of `trained`, by category."""
        each = self.moments.levels, self.by_category(self.trained), self.moments.offsets
        return [Texts.of(names).take(own - start) for names, own, start in zip(*each, strict=False)]

    def by_category(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Splits what has a row for each of `trained`."""
        return np.split(values, np.searchsorted(self.trained, self.moments.offsets))[1:-1]

    @cached_property
    def system(self) -> NormalEquations:
        """The unknowns are the intercept if there is one, then `slots`, then the levels."""
        return self.system_of(self.folds)

    def system_of(self, folds: Sequence[int]) -> NormalEquations:
        """Of any rows, with this design's means and scales."""
        moments, lead, offsets = self.moments, int(self._intercept), self.spread.offsets
        slots = [*self.slots.tolist(), 0]  # the label is one more row, after the unknowns
        change = np.zeros((lead + len(slots), value_position(len(moments.shifts))), self._real)
        change[:lead, CONSTANT] = 1
        for row, slot in zip(change[lead:], slots, strict=True):
            row[CONSTANT] = -offsets[slot] if self._intercept else moments.shifts[slot]
            row[[value_position(slot), missing_position(slot)]] = 1, offsets[slot]
            row /= self.scales[slot]
        sums = moments.over(folds)
        label = change[-1]
        return NormalEquations(
            sums.with_numbers(change[:-1]),
            np.append(change[:-1] @ (sums.numbers @ label), sums.cross @ label),
            self._intercept,
            moments.offsets,
            moments.expansion,
            moments.rows(folds),
        )

    def formula(self, solution: Floats) -> Formula:
        lead, moments = int(self._intercept), self.moments
        weights: Floats = np.zeros(len(moments.shifts), self._real)
        weights[self.slots] = solution[lead : lead + len(self.slots)] / self.scales[self.slots]
        level_weights = solution[lead + len(self.slots) :].astype(np.float64)
        means = self.spread.means
        intercept = solution[0] + means[0] - weights @ means if self._intercept else 0
        return Formula(float(intercept), weights.astype(np.float64), self.means, level_weights)

"""From moments to the normal equations, and from their solution back to a formula."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.evaluator.blocks import CONSTANT, Floats
from joinfit.engine.evaluator.moments import Moments
from joinfit.engine.models.linear.solvers import System

_CONSTANT_VARIANCE = 1e-12  # as a share of the mean square about the shift: what rounding leaves
_EXTENDED_SIZE = 200  # a system so small is formed in extended precision, at no cost to speak of


@dataclass(frozen=True)
class Formula:
    """A fitted linear model. The arrays by number have the label first, with a weight of 0."""

    intercept: float
    weights: Floats  # by number
    means: Floats  # by number: what a NULL becomes
    level_weights: Floats  # by level, as the moments list them

    def squared_error(self, moments: Moments, parts: Iterable[int]) -> float:
        """The sum of squared residuals, which is a quadratic form in the moments."""
        signed = np.append(1, -self.weights[1:])
        residual = np.empty(moments.size)
        residual[CONSTANT] = signed @ moments.shifts - self.intercept
        residual[1 : moments.offsets[0] : 2] = signed
        residual[2 : moments.offsets[0] : 2] = signed * (self.means - moments.shifts)
        residual[moments.offsets[0] :] = -self.level_weights
        return max(sum(float(residual @ (moments.parts[part] @ residual)) for part in parts), 0)


class Design:
    """The features of some rows: numbers with their NULLs filled in, centred and scaled."""

    def __init__(
        self, moments: Moments, parts: Iterable[int], standardize: bool, intercept: bool
    ) -> None:
        self.moments = moments
        self._intercept = intercept
        self._real: Any = np.longdouble if moments.size <= _EXTENDED_SIZE else np.float64
        self.sums = moments.over(parts)
        head = moments.offsets[0]
        diagonal = self.sums.diagonal()
        firsts = self.sums[[CONSTANT]].toarray()[0, :head].astype(self._real)
        self.rows = float(firsts[CONSTANT])
        present = firsts[CONSTANT] - firsts[2::2]
        self.all_null = present <= 1e-13 * self.rows
        # Means are held less the shifts, as the moments are.
        self._means = np.where(
            self.all_null, -moments.shifts, firsts[1::2] / np.maximum(present, 1)
        )
        squares = diagonal[1:head:2] / self.rows
        self.variances = squares - present / self.rows * self._means**2
        self.constant = self.all_null | (self.variances <= _CONSTANT_VARIANCE * squares + 1e-170)
        scaled = standardize & ~self.constant
        self._scales = np.sqrt(np.where(scaled, self.variances, 1))
        self._scales[0] = 1

        zero = self.all_null | (self.constant & (intercept | (abs(self.means) < 1e-80)))
        self.slots = np.flatnonzero(~zero[1:]) + 1  # the numbers that can have a weight
        self.levels = np.flatnonzero(diagonal[head:] > 0)  # the levels that these rows have

    @property
    def means(self) -> Floats:
        return (self._means + self.moments.shifts).astype(np.float64)

    @cached_property
    def system(self) -> System:
        """The unknowns are the intercept if there is one, then `slots`, then `levels`."""
        moments, lead = self.moments, int(self._intercept)
        slots = np.append(self.slots, 0)
        means, scales = self._means[slots], self._scales[slots]
        offset = -means if self._intercept else moments.shifts[slots]
        numbers = np.append(lead + np.arange(len(self.slots)), -1)
        places = np.concatenate(
            [[CONSTANT] * lead, 1 + 2 * self.slots, moments.offsets[0] + self.levels]
        )
        size = len(places)
        numbers[-1] = size  # the label is one more row, after the unknowns
        plain = np.r_[:lead, lead + len(self.slots) : size]
        change = csr_array(
            (
                np.concatenate([np.ones(len(plain)), 1 / scales, means / scales, offset / scales]),
                (
                    np.concatenate([plain, numbers, numbers, numbers]),
                    np.concatenate([places[plain], 1 + 2 * slots, 2 + 2 * slots, 0 * slots]),
                ),
            ),
            shape=(size + 1, moments.size),
        )
        normal = csr_array(change @ self.sums @ change.T) / self._real(self.rows)
        places = places.astype(np.int64)
        return System(
            csr_array(normal[:size, :size]),
            normal[[size]].toarray()[0, :size],
            intercept=self._intercept,
            categories=np.searchsorted(places, moments.offsets),
            expansion=csr_array(moments.expansion[places][:, places]),
            rows=self.rows,
        )

    def formula(self, solution: Floats) -> Formula:
        lead, moments = int(self._intercept), self.moments
        weights: Floats = np.zeros(len(moments.shifts), self._real)
        weights[self.slots] = solution[lead : lead + len(self.slots)] / self._scales[self.slots]
        level_weights = np.zeros(moments.size - moments.offsets[0])
        level_weights[self.levels] = solution[lead + len(self.slots) :]
        means = self._means + moments.shifts
        intercept = solution[0] + means[0] - weights @ means if self._intercept else 0
        return Formula(float(intercept), weights.astype(np.float64), self.means, level_weights)

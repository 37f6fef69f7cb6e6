"""The normal equations A θ = b, with determined categories left implicit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.evaluator.blocks import Floats, Ints
from joinfit.engine.evaluator.sigma import Sigma


@dataclass(frozen=True)
class System:
    """A = E Σ Eᵀ, where E is the identity on the numbers and `expansion` on the levels.

    These are sums, not means, so a penalty is to be multiplied by `rows`.
    """

    sigma: Sigma
    reduced_target: Floats  # b is E times this
    intercept: bool  # it is the first unknown
    categories: Ints  # where each starts among the levels, and where the last ends
    expansion: csr_array
    rows: float

    @property
    def numbers(self) -> int:
        return len(self.sigma.numbers)

    @cached_property
    def target(self) -> Floats:
        return self._expanded(self.reduced_target)

    @cached_property
    def level_counts(self) -> Floats:
        return np.asarray(self.expansion @ self.sigma.level_counts)

    @cached_property
    def free_levels(self) -> Ints:
        """Those that some row has, of the categories that nothing determines."""
        return np.flatnonzero(self.sigma.level_counts)

    @cached_property
    def penalised(self) -> Floats:
        return (np.arange(len(self.reduced_target)) >= self.intercept).astype(float)

    def dot(self, weights: Floats) -> Floats:
        numbers, levels = np.split(weights, [self.numbers])
        return self._expanded(self.sigma.dot(np.append(numbers, self.expansion.T @ levels)))

    def between(self, left: Ints, right: Ints) -> csr_array:
        """The part of A for two sets of levels, of which `right` is the smaller."""
        first, second, half = self.expansion[left], self.expansion[right], self.sigma.half
        return csr_array(first @ (half @ second.T + (second @ half).T))

    def _expanded(self, vector: Floats) -> Floats:
        numbers, levels = np.split(vector, [self.numbers])
        return np.append(numbers, self.expansion @ levels)

"""The normal equations A θ = b, with determined categories left implicit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import block_array, csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.covariance.sigma import Sigma


@dataclass(frozen=True)
class NormalEquations:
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
        counts = self.sigma.level_counts
        return counts if self._is_explicit else np.asarray(self.expansion @ counts)

    @cached_property
    def free_levels(self) -> Ints:
        """Those that some row has, of the categories that nothing determines."""
        return np.flatnonzero(self.sigma.level_counts)

    @cached_property
    def penalised(self) -> Floats:
        return (np.arange(len(self.reduced_target)) >= self.intercept).astype(float)

    @cached_property
    def diagonal(self) -> Floats:
        return np.append(self.sigma.numbers.diagonal(), self.level_counts).astype(np.float64)

    @cached_property
    def means(self) -> Floats:
        """Of the features. Without an intercept nothing is centred, so they are 0."""
        return self.dot(1 - self.penalised).astype(np.float64) / self.rows * self.penalised

    @cached_property
    def centred_target(self) -> Floats:
        """With `centred_dot`, the equations that are left once the intercept is eliminated."""
        target = self.target.astype(np.float64)
        return np.asarray((target - self.means * target[:1].sum()) * self.penalised)

    def centred_dot(self, weights: Floats) -> Floats:
        product = self.dot(weights) - self.means * (self.rows * (self.means @ weights))
        product[: self.intercept] = 0
        return product.astype(np.float64, copy=False)

    def with_intercept(self, weights: Floats) -> Floats:
        """A solution of the centred equations, as one of the whole."""
        if not self.intercept:
            return weights
        return np.append(float(self.target[0]) / self.rows - self.means @ weights, weights[1:])

    def dot(self, weights: Floats) -> Floats:
        if self._is_explicit:
            return self.sigma.dot(weights)
        numbers, levels = np.split(weights, [self.numbers])
        return self._expanded(self.sigma.dot(np.append(numbers, self.expansion.T @ levels)))

    def cross_of(self, levels: Ints | slice) -> csr_array:
        """The part of A for some levels and the numbers."""
        if not self._is_explicit:
            return csr_array(self.expansion[levels] @ self.sigma.cross)
        whole = isinstance(levels, slice) and levels == slice(0, self.sigma.cross.shape[0])
        return self.sigma.cross if whole else self.sigma.cross[levels]

    def between(self, left: Ints, right: Ints) -> csr_array:
        """The part of A for two sets of levels, of which `right` is the smaller."""
        if not len(right):
            return csr_array((len(left), 0))
        first, second, half = self.expansion[left], self.expansion[right], self.sigma.half
        return csr_array(first @ (half @ second.T + (second @ half).T))

    def among(self, unknowns: Ints) -> csr_array:
        """The part of A for some unknowns, which are in order."""
        numbers, levels = np.split(unknowns, [np.searchsorted(unknowns, self.numbers)])
        expansion = self.expansion[levels - self.numbers]
        dense = csr_array(self.sigma.numbers[np.ix_(numbers, numbers)])
        cross = (expansion @ self.sigma.cross)[:, numbers]
        half = expansion @ self.sigma.half @ expansion.T
        blocks = [[dense, cross.T], [cross, half + half.T]]
        return csr_array(block_array(blocks, format="csr", dtype=np.float64))

    @cached_property
    def _is_explicit(self) -> bool:
        """Whether E is the identity."""
        rows, columns = self.expansion.shape
        return bool(rows == columns == self.expansion.nnz == (self.expansion.diagonal() == 1).sum())

    def _expanded(self, vector: Floats) -> Floats:
        if self._is_explicit:
            return vector
        numbers, levels = np.split(vector, [self.numbers])
        return np.append(numbers, self.expansion @ levels)

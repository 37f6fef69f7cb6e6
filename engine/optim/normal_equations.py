"""The normal equations A θ = b of a least-squares problem, held in sparse blocks.

With X the design matrix, W the rows' weights and y the label, A = XᵀWX and b = XᵀWy. The unknowns
θ are the weights of the *numbers* (the intercept, if any, and the numeric features), and then those
of the *levels* (a one-hot feature for each value of each category).

If one category determines another, as a city does its country, the second one's sums are never
taken. They follow from the first one's through a 0/1 matrix E, so that A = E Σ Eᵀ, where Σ holds
the sums that were taken.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import block_array, csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.covariance.sigma import Sigma


@dataclass(frozen=True)
class NormalEquations:
    """A = E Σ Eᵀ and b, where E is the identity on the numbers and `expansion` on the levels.

    These are sums and not means, so a penalty on the mean loss must be multiplied by `rows`.
    """

    sigma: Sigma
    reduced_target: Floats  # (unknowns,); b is E times this
    intercept: bool  # whether the first unknown is an intercept
    category_starts: Ints  # where each category starts among the levels, and where the last ends
    expansion: csr_array  # (levels, levels)
    rows: float  # the total weight of the rows

    @property
    def number_count(self) -> int:
        """How many unknowns come before the levels."""
        return len(self.sigma.numbers)

    @cached_property
    def target(self) -> Floats:
        """The right-hand side b."""
        return self._expanded(self.reduced_target)

    @cached_property
    def level_counts(self) -> Floats:
        """The diagonal of A among the levels, which is the weight of each level's rows."""
        counts = self.sigma.level_counts
        return counts if self._is_explicit else np.asarray(self.expansion @ counts)

    @cached_property
    def free_levels(self) -> Ints:
        """The levels that some row has, in the categories that no other determines."""
        return np.flatnonzero(self.sigma.level_counts)

    @cached_property
    def penalised(self) -> Floats:
        """For each unknown 1, except for 0 at the intercept."""
        return (np.arange(len(self.reduced_target)) >= self.intercept).astype(float)

    @cached_property
    def diagonal(self) -> Floats:
        """The diagonal of A."""
        return np.append(self.sigma.numbers.diagonal(), self.level_counts).astype(np.float64)

    @cached_property
    def means(self) -> Floats:
        """The features' means m. Without an intercept nothing is centred, so they are 0."""
        return self.dot(1 - self.penalised).astype(np.float64) / self.rows * self.penalised

    @cached_property
    def centred_target(self) -> Floats:
        """The right-hand side b − m Σy that is left once the intercept is eliminated."""
        target = self.target.astype(np.float64)
        return np.asarray((target - self.means * target[:1].sum()) * self.penalised)

    def centred_dot(self, weights: Floats) -> Floats:
        """Return (A − rows · m mᵀ) θ, the left-hand side once the intercept is eliminated."""
        product = self.dot(weights) - self.means * (self.rows * (self.means @ weights))
        if self.intercept:
            product[0] = 0
        return product.astype(np.float64, copy=False)

    def with_intercept(self, weights: Floats) -> Floats:
        """Add the intercept to a solution of the centred equations, so that it solves A θ = b."""
        if not self.intercept:
            return weights
        return np.append(float(self.target[0]) / self.rows - self.means @ weights, weights[1:])

    def dot(self, weights: Floats) -> Floats:
        """Return A θ."""
        if self._is_explicit:
            return self.sigma.dot(weights)
        numbers, levels = np.split(weights, [self.number_count])
        return self._expanded(self.sigma.dot(np.append(numbers, self.expansion.T @ levels)))

    def levels_by_numbers(self, levels: Ints | slice) -> csr_array:
        """Return the block of A whose rows are some levels and whose columns are the numbers."""
        if not self._is_explicit:
            return csr_array(self.expansion[levels] @ self.sigma.cross)
        whole = isinstance(levels, slice) and levels == slice(0, self.sigma.cross.shape[0])
        return self.sigma.cross if whole else self.sigma.cross[levels]

    def levels_by_levels(self, left: Ints, right: Ints) -> csr_array:
        """Return the block of A for two sets of levels, of which `right` should be the smaller."""
        if not len(right):
            return csr_array((len(left), 0))
        first, second, half = self.expansion[left], self.expansion[right], self.sigma.half
        return csr_array(first @ (half @ second.T + (second @ half).T))

    def among(self, unknowns: Ints) -> csr_array:
        """Return the square block of A for some unknowns, which must be in order."""
        numbers, levels = np.split(unknowns, [np.searchsorted(unknowns, self.number_count)])
        expansion = self.expansion[levels - self.number_count]
        dense = csr_array(self.sigma.numbers[np.ix_(numbers, numbers)])
        cross = (expansion @ self.sigma.cross)[:, numbers]
        half = expansion @ self.sigma.half @ expansion.T
        blocks = [[dense, cross.T], [cross, half + half.T]]
        return csr_array(block_array(blocks, format="csr", dtype=np.float64))

    def covariance(self, unknowns: Ints) -> Floats:
        """Return the dense covariance matrix A / rows − m mᵀ of some unknowns, in order."""
        means = self.means[unknowns]
        return np.asarray(self.among(unknowns).toarray() / self.rows - np.outer(means, means))

    @cached_property
    def _is_explicit(self) -> bool:
        """Whether E is the identity."""
        rows, columns = self.expansion.shape
        return bool(rows == columns == self.expansion.nnz == (self.expansion.diagonal() == 1).sum())

    def _expanded(self, vector: Floats) -> Floats:
        if self._is_explicit:
            return vector
        numbers, levels = np.split(vector, [self.number_count])
        return np.append(numbers, self.expansion @ levels)

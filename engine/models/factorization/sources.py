"""The two sources of a factorisation machine's loss and gradient.

Its weights have a row for each column of the design: the linear weight, and then the factors.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy.sparse import coo_array, csr_array

from joinfit.engine.arrays import Floats
from joinfit.engine.design.columns import DesignColumns
from joinfit.engine.design.gram import Gram, GramLayout
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.job import Job
from joinfit.engine.join.monomials.gathering import MonomialSums
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.models.factorization._pairs import to_slopes
from joinfit.engine.models.glm.diagnostics import fingerprints
from joinfit.engine.models.polynomial.design import Design as Monomials


class Source(Protocol):
    """The rows of some parts."""

    columns: DesignColumns

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        """Half the mean squared error, and its gradient."""

    def error(self, weights: Floats, folds: Sequence[int]) -> float:
        """The mean squared error on any parts."""

    def gram(self, cover: GramLayout) -> Gram:
        """The mean of the products of the columns."""

    def fingerprints(self) -> tuple[Floats, float]:
        """A number for each column, the same for equal columns; and how many rows there are."""

    def standardised_on(self, folds: Sequence[int]) -> Self: ...

    def preview(self, rows: int) -> Self | None:
        """About so many of the rows, if those are far quicker than all."""


class Relations:
    """A pass over the normalised rows, in which each relation's share is made once for each key."""

    def __init__(self, design: DesignMatrix) -> None:
        self.design, self.columns = design, design.columns
        self._total = design.sum_over_tiles(lambda tile: tile.weights_or_ones().sum())

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        design, factors = self.design, weights[:, 1:]
        # Half the square of a sum of factors has each one paired with itself too.
        with_itself = np.einsum("jf,jf->j", factors, factors) / 2
        shares, slots = weights.copy(), self.columns.n_numbers
        shares[slots:, 0] -= with_itself[slots:]
        table = design.lookup_table(shares, -with_itself[:slots])

        def work(tile: Chunk) -> tuple[float, Floats]:
            scores = design.scores(tile.rows, table)
            return to_slopes(scores, tile.label, tile.weights), scores

        value, sums = design.transposed_product(work, weights.shape[1], squares=True)
        gradient = sums.values / self._total
        gradient[:, 1:] -= factors * (sums.sums_of_squares() / self._total)[:, None]
        gradient[0, 1:] = 0
        return value / self._total, gradient

    def error(self, weights: Floats, folds: Sequence[int]) -> float:
        return 2 * Relations(self.design.on_folds(folds)).loss(weights)[0]

    def gram(self, cover: GramLayout) -> Gram:
        ridge = np.full(self.columns.size, 1 / self.design.n_rows)
        return Gram.from_sample(
            self.design, cover, lambda tile: tile.weights_or_ones() / self._total, ridge
        )

    def fingerprints(self) -> tuple[Floats, float]:
        return fingerprints(self.design), self.design.n_rows

    def standardised_on(self, folds: Sequence[int]) -> Self:
        return type(self)(self.design.standardised_on(folds))

    def preview(self, rows: int) -> Self | None:
        every = self.design.n_rows // rows
        return type(self)(self.design.on_folds(self.design.folds, every)) if every >= 8 else None


class Aggregates:
    """The machine is a polynomial of degree 2, so its loss is a quadratic form in their sums."""

    def __init__(self, job: Job, sums: MonomialSums, folds: Sequence[int]) -> None:
        intercept, standardize = job.options["fit_intercept"], job.options["standardize"]
        self._job, self._sums, self._parts = job, sums, folds
        self._monomials = monomials = Monomials(sums, folds, True, intercept)
        offsets = np.cumsum([len(sums.shifts), *map(len, sums.levels)])
        self.columns = DesignColumns(monomials.spread, offsets, intercept, standardize)
        self._low, self._high = np.sort(monomials.factors, axis=1).T
        self._singles = np.flatnonzero(self._low == 0)
        self._pairs = np.flatnonzero((self._low > 0) & (self._low != self._high))
        self._ends = self._low[self._pairs], self._high[self._pairs]

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        self._job.advance(0)
        system, terms = self._monomials.system, self._terms(weights)
        residuals = (system.dot(terms) - system.target) / system.rows
        rest = (self._monomials.label_squares - terms @ system.target) / system.rows
        gradient = np.zeros_like(weights)
        gradient[self._high[self._singles], 0] = residuals[self._singles]
        pairs = coo_array((residuals[self._pairs], self._ends), (len(weights), len(weights)))
        gradient[:, 1:] = pairs @ weights[:, 1:] + pairs.T @ weights[:, 1:]
        return max(float(terms @ residuals + rest), 0) / 2, gradient

    def error(self, weights: Floats, folds: Sequence[int]) -> float:
        squares = self._monomials.squared_error(self._terms(weights), folds)
        return float(squares / self._sums.spread(folds).rows)

    def gram(self, cover: GramLayout) -> Gram:
        return Gram.from_matrix(cover, self._products)

    def fingerprints(self) -> tuple[Floats, float]:
        noise = np.random.default_rng(0).normal(size=self.columns.size)
        return self._products @ noise, self._sums.count(self._parts)

    @cached_property
    def _products(self) -> csr_array:
        system, size = self._monomials.system, self.columns.size
        found, columns = system.among(self._singles).tocoo(), self._high[self._singles]
        places = columns[found.row], columns[found.col]
        return csr_array((found.data / system.rows, places), (size, size))

    def standardised_on(self, folds: Sequence[int]) -> Self:
        return type(self)(self._job, self._sums, folds)

    def preview(self, rows: int) -> None:
        return None

    def _terms(self, weights: Floats) -> Floats:
        """Each monomial's coefficient."""
        terms, (low, high) = np.zeros(len(self._low)), self._ends
        terms[self._singles] = weights[self._high[self._singles], 0]
        terms[0] -= self._monomials.centres[0]  # which is 0 where that is not the intercept
        terms[self._pairs] = np.einsum("pf,pf->p", weights[low, 1:], weights[high, 1:])
        return terms

"""The factorisation machine's squared loss and its gradient, from a join's rows or from its sums.

Both give the same values. A pass over the rows costs in proportion to the tables' sizes, and one
over the sums in proportion to the number of distinct monomials, however many rows the join has.

Column j has the linear weight w_j and the latent vector v_j. `weights` has a row (w_j, v_j) for
each column. A *tile* is a run of the design's rows (see `design/matrix.py`).
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy.sparse import coo_array, csr_array

from joinfit.engine.arrays import Floats
from joinfit.engine.design.columns import DesignColumns
from joinfit.engine.design.gram import Gram, GramLayout
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.design.polynomial import PolynomialDesign
from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.models.factorization._kernels import loss_and_slopes
from joinfit.engine.training.notices import ColumnSummary, summarise_polynomial

_LEAST_THINNING = 8  # a sample of more than one row in this many saves too little time


class SquaredLoss(Protocol):
    """The loss on the rows of some folds, as a function of the machine's weights."""

    columns: DesignColumns

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """Return half the mean squared error, and its gradient."""

    def mean_squared_error(self, weights: Floats, folds: Sequence[int]) -> float:
        """Return the mean squared error on any folds, such as those that were not fitted."""

    def gram(self, layout: GramLayout) -> Gram:
        """Return the mean of x xᵀ over the rows x of the design."""

    def thinned(self, n_rows: int) -> Self | None:
        """Return the loss on about `n_rows` of the rows, or None if that is not far quicker."""


class LossFromRows:
    """The loss by one pass over the normalised rows.

    A prediction depends on the row only through 1 + rank linear scores, which the design matrix
    computes once for each row of each dimension:

        s_0 = w·x − ½ Σ_j ‖v_j‖² x_j²,    s_k = Σ_j v_jk x_j,    prediction = s_0 + ½ Σ_k s_k².

    With the rows' errors e, the gradient is the mean of e x_j by w_j, and that of
    e (s_k x_j − v_jk x_j²) by v_jk.
    """

    def __init__(self, design: DesignMatrix) -> None:
        self._design, self.columns = design, design.columns
        self._total_weight = design.sum_over_tiles(lambda tile: tile.weights_or_ones().sum())

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        design, factors, n_numbers = self._design, weights[:, 1:], self.columns.n_numbers
        self_pairs = np.einsum("jf,jf->j", factors, factors) / 2
        # An indicator is its own square, so a level's pair with itself joins its linear weight.
        adjusted = weights.copy()
        adjusted[n_numbers:, 0] -= self_pairs[n_numbers:]
        table = design.lookup_table(adjusted, square_weights=-self_pairs[:n_numbers])

        def work(tile: Chunk) -> tuple[float, Floats]:
            scores = design.scores(tile.rows, table)
            loss = loss_and_slopes(scores, tile.label, tile.weights)
            return loss, scores  # which now hold the slopes

        loss, sums = design.transposed_product(work, weights.shape[1], squares=True)
        gradient = sums.values / self._total_weight
        gradient[:, 1:] -= factors * (sums.sums_of_squares() / self._total_weight)[:, None]
        gradient[0, 1:] = 0
        return loss / self._total_weight, gradient

    def mean_squared_error(self, weights: Floats, folds: Sequence[int]) -> float:
        half, _ = LossFromRows(self._design.on_folds(folds)).evaluate(weights)
        return 2 * half

    def gram(self, layout: GramLayout) -> Gram:
        def curvature(tile: Chunk) -> Floats:
            return tile.weights_or_ones() / self._total_weight

        ridge = np.full(self.columns.size, 1 / self._design.n_rows)
        return Gram.from_sample(self._design, layout, curvature, ridge)

    def thinned(self, n_rows: int) -> Self | None:
        thinning = self._design.n_rows // n_rows
        if thinning < _LEAST_THINNING:
            return None
        return type(self)(self._design.on_folds(self._design.folds, one_in=thinning))


class LossFromSums:
    """The loss from the sums of monomials, with no rows.

    The machine is a polynomial of degree 2. Its coefficient θ is w_j for the monomial x_j, v_j·v_k
    for x_j x_k, and 0 for x_j². With the normal equations A θ = b of that polynomial over n rows,

        loss = (θᵀAθ − 2 θᵀb + Σ y²) / 2n,    g = ∂loss/∂θ = (Aθ − b) / n.

    By the chain rule, the gradient is g_j by w_j, and Σ_{k≠j} g_jk v_k by v_j.
    """

    def __init__(
        self,
        sums: MonomialSums,
        folds: Sequence[int],
        fit_intercept: bool,
        standardize: bool,
        check_cancelled: Callable[[], None],
    ) -> None:
        self.sums, self._folds, self._check_cancelled = sums, folds, check_cancelled
        # The solver always sees standardised numbers, as `DesignColumns` explains.
        self._polynomial = PolynomialDesign(sums, folds, True, fit_intercept)
        offsets = np.cumsum([len(sums.features.numbers), *map(len, sums.levels)])
        self.columns = DesignColumns(self._polynomial.stats, offsets, fit_intercept, standardize)

        # Each monomial is the product of two columns, of which column 0 is the constant.
        low, high = np.sort(self._polynomial.factors, axis=1).T
        self._n_monomials = len(low)
        self._linear = np.flatnonzero(low == 0)
        self._linear_columns = high[self._linear]
        self._pairs = np.flatnonzero((low > 0) & (low != high))
        self._pair_columns = low[self._pairs], high[self._pairs]

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        self._check_cancelled()
        system, theta = self._polynomial.system, self._coefficients(weights)
        by_theta = (system.dot(theta) - system.target) / system.rows
        remainder = (self._polynomial.label_squares - theta @ system.target) / system.rows
        gradient = np.zeros_like(weights)
        gradient[self._linear_columns, 0] = by_theta[self._linear]
        shape = (len(weights), len(weights))
        by_pair = coo_array((by_theta[self._pairs], self._pair_columns), shape)
        gradient[:, 1:] = by_pair @ weights[:, 1:] + by_pair.T @ weights[:, 1:]
        return max(float(theta @ by_theta + remainder), 0) / 2, gradient

    def squared_error(self, weights: Floats, folds: Sequence[int]) -> float:
        """Return the weighted sum of squared errors on some folds."""
        return self._polynomial.squared_error(self._coefficients(weights), folds)

    def mean_squared_error(self, weights: Floats, folds: Sequence[int]) -> float:
        return float(self.squared_error(weights, folds) / self.sums.column_stats(folds).rows)

    def gram(self, layout: GramLayout) -> Gram:
        return Gram.from_matrix(layout, self._gram_matrix)

    def thinned(self, n_rows: int) -> None:
        return None

    def summarise_columns(self) -> ColumnSummary:
        """Return the facts for the notices about constant and duplicate columns."""
        return summarise_polynomial(self._polynomial)

    @cached_property
    def _gram_matrix(self) -> csr_array:
        """The block of A / n that is between monomials of degree 0 or 1, by design column."""
        system, size = self._polynomial.system, self.columns.size
        block = system.among(self._linear).tocoo()
        positions = self._linear_columns[block.row], self._linear_columns[block.col]
        return csr_array((block.data / system.rows, positions), (size, size))

    def _coefficients(self, weights: Floats) -> Floats:
        theta, (low, high) = np.zeros(self._n_monomials), self._pair_columns
        theta[self._linear] = weights[self._linear_columns, 0]
        theta[0] -= self._polynomial.centres[0]  # with an intercept, the sums' label is centred
        theta[self._pairs] = np.einsum("pf,pf->p", weights[low, 1:], weights[high, 1:])
        return theta

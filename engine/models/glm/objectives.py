"""The objective of a linear model, with its gradient and its approximate Hessian.

For the design X of shape (n_rows, n_columns), weights W of shape (n_columns, width), and row
weights a that sum to 1:

    objective    f = Σ_i a_i L(x_i W, y_i) + ½ Σ_j r_j ‖W_j‖²
    gradient     ∇f = Xᵀ (a ∘ L') + r ∘ W,                 of shape (n_columns, width)
    Hessian      H_k = Xᵀ diag(a ∘ L''_k) X + diag(r),     for the weights of score k

A row's weight is its sample weight times that of its class. The ridge r_j is the penalty times
`DesignColumns.penalty_scales`. The Hessian serves only to precondition, so its blocks between
different scores are left out.

A *tile* is a run of the design's rows (see `design/matrix.py`). A `Factor` is one relation of a
join that is too large to list (see `join/rows/factor.py`).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.gram import Gram, GramLayout
from joinfit.engine.design.matrix import DesignMatrix, DesignTable
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.optim.lbfgs import InverseHessian, Preconditioner
from joinfit.engine.optim.losses import Derivatives, Loss, LossTerm, factorised_terms

_LARGEST_FLOAT32 = 1e38
_FACTORISED_SPEEDUP = 8  # about how many factorised evaluations cost one pass over the sample


@dataclass(frozen=True)
class LabelCoding:
    """How one fit turns the label into the y of its loss, and how it weighs the classes."""

    width: int = 1  # the number of scores for a row
    positive_class: int | None = None  # if given, this class is +1 and all others are −1
    class_weights: Floats | None = None  # shape (n_classes,)

    def encode(self, labels: Floats) -> Floats:
        """Return the y of each row."""
        if self.positive_class is None:
            return labels
        signs: Floats = (labels == self.positive_class) * 2.0 - 1
        return signs

    def row_weights(self, labels: Floats, sample_weights: Floats | None) -> Floats | None:
        """Return each row's sample weight times its class's weight. None stands for all ones."""
        if self.class_weights is None:
            return sample_weights
        weights = self.class_weights.take(labels.astype(np.intp))
        return weights if sample_weights is None else weights * sample_weights


class RowObjective:
    """The objective over the listed rows of a design.

    Each evaluation is one pass. It keeps the rows' curvatures, in case a preconditioner is wanted.
    """

    def __init__(
        self, design: DesignMatrix, loss: Loss, coding: LabelCoding, penalty: float
    ) -> None:
        self._design, self._loss, self._coding = design, loss, coding
        self._ridge = penalty * design.columns.penalty_scales
        self._layout = GramLayout.choose(design.columns, coding.width)
        self._n_rows = design.n_rows
        self._weight_scale = self._n_rows / design.sum_over_tiles(self._total_weight)
        self._curvatures = design.row_buffers("curvatures", coding.width, np.float32)
        self._last_weights: Floats

    @property
    def knows_hessian(self) -> bool:
        """Whether the preconditioner is close to the Hessian in every column."""
        return self._layout.is_complete

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient."""
        self._last_weights = weights
        table = self._design.lookup_table(weights)

        def loss_and_slopes(tile: Chunk) -> tuple[float, Floats]:
            scores = self._design.scores(tile.rows, table)
            values, slopes, curvatures = self._derivatives(tile, scores)
            slopes, curvatures = slopes.reshape(scores.shape), curvatures.T
            if (row_weights := self._row_weights(tile)) is not None:
                values = values * row_weights
                slopes = slopes * row_weights[:, None]
                curvatures = curvatures * row_weights
            self._curvatures[tile][:] = curvatures
            return values.sum(), np.ascontiguousarray(slopes)

        loss, gradient = self._design.transposed_product(loss_and_slopes, self._coding.width)
        return self._add_penalty(weights, loss / self._n_rows, gradient.values / self._n_rows)

    def preconditioner(self) -> Preconditioner:
        """Approximate the inverse Hessian at the weights that were last evaluated."""
        inverses = [self._inverse_hessian(score) for score in range(self._coding.width)]
        cost = self._layout.cost_in_passes(self._design)
        if len(inverses) == 1:
            return Preconditioner(inverses[0], cost, self._layout.is_complete)

        def solve(gradient: Floats) -> Floats:
            step = np.hstack([inverse(gradient[:, [k]]) for k, inverse in enumerate(inverses)])
            # Adding one amount to all classes' scores changes no loss, so the optimum sums to 0.
            step -= step.mean(axis=1, keepdims=True)
            return step

        return Preconditioner(solve, cost, is_complete=False)

    def _inverse_hessian(self, score: int) -> InverseHessian:
        def curvature(tile: Chunk) -> Floats:
            finite: Floats = np.minimum(
                self._curvatures[tile][score], _LARGEST_FLOAT32, dtype=float
            )
            return finite / self._n_rows

        ridge = self._ridge[:, 0].copy()
        ridge[0] = min(ridge.max(), 1e-4)  # as the rows may give the intercept no curvature
        diagonal = self._exact_diagonal(score)
        gram = Gram.from_sample(self._design, self._layout, curvature, ridge, diagonal)
        return gram.inverse(ridge)

    def _exact_diagonal(self, score: int) -> Floats | None:
        """Return the diagonal of the loss's Hessian, if the design's rows do not give it."""
        return None

    def _derivatives(self, tile: Chunk, scores: Floats) -> Derivatives:
        if self._coding.width == 1:
            scores = scores[:, 0]
        return self._loss(scores, self._coding.encode(tile.label))

    def _add_penalty(self, weights: Floats, loss: float, gradient: Floats) -> tuple[float, Floats]:
        penalty_gradient = self._ridge * weights
        return float(loss + np.vdot(penalty_gradient, weights) / 2), gradient + penalty_gradient

    def _row_weights(self, tile: Chunk) -> Floats | None:
        """Return the weights of a tile's rows, scaled so that their mean over the design is 1."""
        weights = self._coding.row_weights(tile.label, tile.weights)
        return None if weights is None else weights * self._weight_scale

    def _total_weight(self, tile: Chunk) -> float:
        weights = self._coding.row_weights(tile.label, tile.weights)
        return tile.rows.size if weights is None else weights.sum()


class _Product(NamedTuple):
    """A term of the loss over one join tree. At a row of the join, it is a product of `values`."""

    root: Factor
    rates: Floats  # the term is a multiple of exp(rates · scores)
    values: dict[Factor, Floats]  # for each row of each relation


class FactorisedObjective(RowObjective):
    """The exact objective over a join that is too large to list, for a loss that factorises.

    A term c(y) exp(rates · s) is a product with one value from each relation, so its sum over the
    join is found by passing messages up the join tree. Its gradient is Xᵀ m, where m holds, for
    each row of each relation, the term's sum over the rows of the join that contain it. The
    design's rows are a sample, which serves only for the preconditioner.
    """

    def __init__(
        self, design: DesignMatrix, loss: Loss, coding: LabelCoding, penalty: float
    ) -> None:
        super().__init__(design, loss, coding, penalty)
        roots, one = design.join_rows.factorised, LossTerm(np.ones_like)
        total_weight = sum(_sum_over_join(root, self._coefficients(root, one)) for root in roots)
        # The terms that are constant or linear in the weights are summed once, here.
        self._at_zero: list[_Product] = []
        self._constant, linear = 0.0, design.zero_table(1)
        for root in roots:
            for term in factorised_terms(loss, coding.width):
                coefficients = self._coefficients(root, term)
                coefficients[root] = coefficients[root] / total_weight
                if term.rates is not None:
                    self._at_zero.append(_Product(root, term.rates, coefficients))
                elif term.is_linear:
                    self._add_gradient(root, coefficients, np.array([term.sign]), linear)
                else:
                    self._constant += term.sign * _sum_over_join(root, coefficients)
        self._linear = linear.values[: design.columns.size]

    @property
    def knows_hessian(self) -> bool:
        """Always false, as the preconditioner has seen only a sample of the join."""
        return False

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient, without a pass over the sample."""
        self._last_weights = weights
        gradient = self._design.zero_table(self._coding.width)
        loss = self._constant + float(np.vdot(self._linear, weights[:, 0]))
        with np.errstate(all="ignore"):
            for root, rates, values in self._exponential_terms():
                loss += self._add_gradient(root, values, rates, gradient)
        return self._add_penalty(weights, loss, gradient.values[: len(weights)] + self._linear)

    def preconditioner(self) -> Preconditioner:
        """Approximate the inverse Hessian from the sample, with the whole join's diagonal."""
        super().evaluate(self._last_weights)  # for the sample's curvatures
        solve, cost, _ = super().preconditioner()
        return Preconditioner(solve, _FACTORISED_SPEEDUP * cost, is_complete=False)

    def _exact_diagonal(self, score: int) -> Floats:
        sums = self._design.zero_table(1, squares=True)
        for root, rates, values in self._exponential_terms():
            self._add_gradient(root, values, rates[[score]] ** 2, sums)
        return sums.sums_of_squares()[: self._design.columns.size]

    def _exponential_terms(self) -> Iterator[_Product]:
        """Yield each exponential term at the weights that were last evaluated."""
        for root, rates, coefficients in self._at_zero:
            self._design.check_cancelled()
            table, values = DesignTable(self._last_weights @ rates[:, None]), {}
            for factor, coefficient in coefficients.items():
                scores = self._design.scores(factor.rows, table, intercept=factor is root)[:, 0]
                # A row that has no weight is skipped, as its exponential may overflow.
                exponentials = np.exp(scores, out=np.zeros(len(scores)), where=coefficient > 0)
                values[factor] = exponentials * coefficient
            yield _Product(root, rates, values)

    def _add_gradient(
        self, root: Factor, values: dict[Factor, Floats], rates: Floats, table: DesignTable
    ) -> float:
        """Add Xᵀ v ratesᵀ to `table`, where v is the product of `values`. Return the sum of v."""
        marginals = root.marginals(values.__getitem__)
        for factor, marginal in marginals.items():
            slopes = marginal[:, None] * rates
            self._design.add_transposed(factor.rows, slopes, table, intercept=factor is root)
        return float(marginals[root].sum())

    def _coefficients(self, root: Factor, term: LossTerm) -> dict[Factor, Floats]:
        """Return values whose product is a row's weight, times the term's coefficient."""
        coefficients = self._design.factor_weights(root)
        for factor, sample_weights in coefficients.items():
            if factor.label is not None:
                label_coefficients = term.coefficient(self._coding.encode(factor.label))
                weights = self._coding.row_weights(factor.label, sample_weights)
                assert weights is not None
                coefficients[factor] = weights * np.maximum(label_coefficients, 0)
        return coefficients


def _sum_over_join(root: Factor, values: dict[Factor, Floats]) -> float:
    return float(root.upward(values.__getitem__)[root].sum())

"""Mean loss plus penalty: over listed rows, or over a join that is not listed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.models.glm.design import Design, Table
from joinfit.engine.models.glm.gram import Cover, Gram, Solve, diagonal_of
from joinfit.engine.optim.lbfgs import Preconditioner
from joinfit.engine.optim.losses import Derivatives, Loss, Product, products


@dataclass(frozen=True)
class Target:
    """What a loss makes of the label."""

    width: int = 1  # scores for a row
    positive: int | None = None  # the class that is 1, where the others are -1
    class_weights: Floats | None = None

    def labels(self, label: Floats) -> Floats:
        return label if self.positive is None else (label == self.positive) * 2.0 - 1

    def weights(self, label: Floats, own: Floats | None) -> Floats | None:
        if self.class_weights is None:
            return own
        by_class = self.class_weights.take(label.astype(np.intp))
        return by_class if own is None else by_class * own


class Listed:
    """Over the rows of a design. Each evaluation is one pass, which leaves their curvatures."""

    def __init__(self, design: Design, loss: Loss, target: Target, penalty: float) -> None:
        self.design, self.target = design, target
        self.ridge = penalty * design.columns.penalised
        self._loss = loss
        self._cover = Cover.of(design.columns, target.width)
        self.well_known = self._cover.whole  # the preconditioner is near the Hessian
        self._rows = design.rows
        self._to_mean_one = self._rows / design.total(self._weight)
        self._curvatures = design.scratch("curvatures", target.width, np.float32)
        self._last: Floats  # the weights that were last evaluated

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        self._last, table = weights, self.design.shares(weights)

        def work(tile: Chunk) -> tuple[float, Floats]:
            scores = self.design.scores(tile.rows, table)
            values, slopes, curvatures = self._derivatives(tile, scores)
            slopes, curvatures = slopes.reshape(scores.shape), curvatures.T
            if (own := self._weights(tile)) is not None:
                values, slopes, curvatures = values * own, slopes * own[:, None], curvatures * own
            self._curvatures[tile][:] = curvatures
            return values.sum(), np.ascontiguousarray(slopes)

        value, slopes = self.design.sweep(work, self.target.width)
        return self._penalised(weights, value / self._rows, slopes.rows / self._rows)

    def preconditioner(self) -> Preconditioner:
        inverses = [self._inverse(score) for score in range(self.target.width)]
        cost = self._cover.cost(self.design)
        if len(inverses) == 1:
            return Preconditioner(inverses[0], cost, self._cover.whole)

        def solve(gradient: Floats) -> Floats:
            step = np.hstack([each(gradient[:, [k]]) for k, each in enumerate(inverses)])
            # Adding one amount to all classes changes no loss, so the optimum sums to 0.
            step -= step.mean(axis=1, keepdims=True)
            return step

        return Preconditioner(solve, cost, False)

    def _inverse(self, score: int) -> Solve:
        def curvature(tile: Chunk) -> Floats:
            own: Floats = np.minimum(self._curvatures[tile][score], 1e38, dtype=float)
            return own / self._rows

        ridge = self.ridge[:, 0].copy()
        ridge[0] = min(ridge.max(), 1e-4)  # as the rows may give the intercept no curvature
        gram = Gram.sampled(self.design, self._cover, curvature, ridge, self._diagonal(score))
        return gram.inverse(ridge)

    def _diagonal(self, score: int) -> Floats | None:
        """The Hessian's, if the rows do not give it."""
        return None

    def _derivatives(self, tile: Chunk, scores: Floats) -> Derivatives:
        own = scores if self.target.width > 1 else scores[:, 0]
        return self._loss(own, self.target.labels(tile.label))

    def _penalised(self, weights: Floats, value: float, gradient: Floats) -> tuple[float, Floats]:
        pull = self.ridge * weights
        return float(value + np.vdot(pull, weights) / 2), gradient + pull

    def _weights(self, tile: Chunk) -> Floats | None:
        weights = self.target.weights(tile.label, tile.weights)
        return None if weights is None else weights * self._to_mean_one

    def _weight(self, tile: Chunk) -> float:
        weights = self.target.weights(tile.label, tile.weights)
        return tile.rows.size if weights is None else weights.sum()


class Factorised(Listed):
    """Exact over a join that is not listed, for a loss that is a sum of products.

    The sample serves only for the preconditioner.
    """

    def __init__(self, design: Design, loss: Loss, target: Target, penalty: float) -> None:
        super().__init__(design, loss, target, penalty)
        self.well_known = False
        roots = design.blocks.factorised
        whole = sum(_sum(root, self._masses(root, Product(np.ones_like))) for root in roots)
        self._terms: list[tuple[Factor, Floats, dict[Factor, Floats]]] = []
        self._constant, linear = 0.0, design.zeros(1)
        for root in roots:
            for product in products(loss, target.width):
                masses = self._masses(root, product)
                masses[root] = masses[root] / whole
                if product.rates is not None:
                    self._terms.append((root, product.rates, masses))
                elif product.linear:
                    self._add(root, masses, np.array([product.sign]), linear)
                else:
                    self._constant += product.sign * _sum(root, masses)
        self._linear = linear.rows[: design.columns.size]

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        self._last = weights
        slopes = self.design.zeros(self.target.width)
        value = self._constant + float(np.vdot(self._linear, weights[:, 0]))
        with np.errstate(all="ignore"):
            for root, rates, values in self._exponentials():
                value += self._add(root, values, rates, slopes)
        return self._penalised(weights, value, slopes.rows[: len(weights)] + self._linear)

    def preconditioner(self) -> Preconditioner:
        super().evaluate(self._last)
        solve, cost, _ = super().preconditioner()
        return Preconditioner(solve, 8 * cost, whole=False)

    def _diagonal(self, score: int) -> Floats:
        sums = self.design.zeros(1, squares=True)
        for root, rates, values in self._exponentials():
            self._add(root, values, rates[[score]] ** 2, sums)
        return diagonal_of(sums.rows[: len(self._last)], sums.squares)

    def _exponentials(self) -> Iterator[tuple[Factor, Floats, dict[Factor, Floats]]]:
        """Each term, with its value at each row of each relation."""
        for root, rates, masses in self._terms:
            self.design.job.advance(0)
            table, values = Table(self._last @ rates[:, None]), {}
            for factor, own in masses.items():
                scores = self.design.scores(factor.rows, table, factor is root)[:, 0]
                values[factor] = np.exp(scores, out=np.zeros(len(own)), where=own > 0) * own
            yield root, rates, values

    def _add(self, root: Factor, values: dict[Factor, Floats], by: Floats, sums: Table) -> float:
        marginals = root.marginals(values.__getitem__)
        for factor, own in marginals.items():
            self.design.add(factor.rows, own[:, None] * by, sums, factor is root)
        return float(marginals[root].sum())

    def _masses(self, root: Factor, product: Product) -> dict[Factor, Floats]:
        masses = self.design.masses(root)
        for factor, own in masses.items():
            if factor.label is not None:
                size = product.size(self.target.labels(factor.label))
                weights = self.target.weights(factor.label, own)
                assert weights is not None
                masses[factor] = weights * np.maximum(size, 0)
        return masses


def _sum(root: Factor, values: dict[Factor, Floats]) -> float:
    return float(root.upward(values.__getitem__)[root].sum())

"""The hinge, as the limit of ever less rounded ones.

Newton's method alone overshoots the corner. So its curvatures come from the rows' dual variables,
which take Newton steps of their own (Chan, Golub and Mulet's primal-dual method). The duality gap
says when the true hinge is at its minimum.
"""

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.models.glm.design import Design
from joinfit.engine.models.glm.objectives import Listed, Target
from joinfit.engine.optim.lbfgs import Minimum, Point, Preconditioner, evaluated, minimise
from joinfit.engine.optim.losses import Derivatives

_GAP = 1e-7  # of the objective
_LEAST_PENALTY = 1e-10  # without one, a rounded hinge of separable classes has no minimum
_NARROWING = 0.2
_STRIDE = 0.99  # the most of the way to its bound that a dual variable goes in one step


def hinge(scores: Floats, labels: Floats, width: float = 1) -> Derivatives:
    """max(u, 0) is (u + |u|) / 2, and here |u| is √(u² + width²)."""
    shortfalls = 1 - scores * labels
    sizes = np.sqrt(shortfalls**2 + width**2)
    values = (shortfalls + sizes) / 2
    return values, -labels * values / sizes, width**2 / 2 / (sizes**2 * sizes)


class Hinge(Listed):
    def __init__(self, design: Design, target: Target, penalty: float, width: float) -> None:
        super().__init__(design, hinge, target, max(penalty, _LEAST_PENALTY))
        self._width = width
        self._duals = design.scratch("duals", 1, np.float64)  # from -1 to 1: the slope of |u|
        self._linearised: tuple[Floats, float] | None = None  # at these weights, and this width

    def minimise(self, point: Point, limit: int) -> Minimum:
        curve, gap = [self._gap(point.weights)[0]], 1.0
        while True:
            tolerance = max(gap, _GAP) * _NARROWING / 100
            fit = minimise(self.design.job, self, point, tolerance, limit + 1 - len(curve))
            value, gap = self._gap(fit.weights)
            curve += [value] * max(fit.iterations, 1)
            if (gap <= _GAP and tolerance <= _GAP) or len(curve) > limit:
                return Minimum(fit.weights, value, gap <= _GAP and fit.converged, curve)
            self._width *= _NARROWING if gap > _GAP else 1
            point = evaluated(self, fit.weights)

    def preconditioner(self) -> Preconditioner:
        before, width = self._linearised or (self._last, None)
        table = self.design.shares(np.hstack([before, self._last]))

        def update(_: object, tile: Chunk) -> None:
            then, now = 1 - self.design.scores(tile.rows, table).T * self.target.labels(tile.label)
            duals = self._duals[tile][0]
            if width is None:
                duals.fill(0)
            else:
                sizes = np.sqrt(then**2 + width**2)
                stepped = (now - duals * then / sizes * (now - then)) / sizes
                kept = (1 - _STRIDE) * duals
                np.clip(stepped, kept - _STRIDE, kept + _STRIDE, out=duals)
            sizes = np.sqrt(now**2 + self._width**2)
            curvatures = (1 - duals * now / sizes) / (2 * sizes)
            weights = self._weights(tile)
            self._curvatures[tile][0] = curvatures if weights is None else curvatures * weights

        self.design.reduce(update, list)
        self._linearised = self._last, self._width
        solve, cost, whole = super().preconditioner()
        return Preconditioner(solve, cost / 8, whole)  # it is soon out of date

    def _gap(self, weights: Floats) -> tuple[float, float]:
        """The true objective, and what share of it is the gap, if the weights are a minimum."""
        table = self.design.shares(weights)

        def add(sums: Floats, tile: Chunk) -> None:
            labels, scores = self.target.labels(tile.label), self.design.scores(tile.rows, table)
            shortfalls, own = 1 - scores[:, 0] * labels, self._weights(tile)
            multipliers = -labels * self._derivatives(tile, scores)[1]
            weighted = shortfalls if own is None else shortfalls * own
            sums += np.maximum(weighted, 0).sum(), weighted @ multipliers

        primal, dual = np.sum(self.design.reduce(add, lambda: np.zeros(2)), axis=0) / self._rows
        value = self._penalised(weights, primal, weights)[0]
        return value, float(abs(primal - dual) / max(value, 1e-4))

    def _derivatives(self, tile: Chunk, scores: Floats) -> Derivatives:
        return hinge(scores[:, 0], self.target.labels(tile.label), self._width)

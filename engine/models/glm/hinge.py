"""The hinge, by the method of multipliers.

Each round minimises a smooth loss that is shifted by the rows' multipliers, and then updates them.
The minima converge to that of the true hinge, and the duality gap says how near they are.
"""

import numpy as np

from joinfit.engine.evaluator.blocks import Floats
from joinfit.engine.models.glm.design import Design
from joinfit.engine.models.glm.lbfgs import Fit, Point, evaluated, minimise
from joinfit.engine.models.glm.losses import Derivatives
from joinfit.engine.models.glm.objectives import Listed, Target
from joinfit.engine.normalised.relation import Chunk

_GAP = 2e-7  # of the objective
_NARROWING, _NARROWEST = 0.25, 1e-4


def hinge(
    scores: Floats, labels: Floats, multipliers: Floats | float = 0, width: float = 1
) -> Derivatives:
    """Rounded over a `width` of the margin."""
    shortfalls = 1 - scores * labels
    wanted = multipliers + shortfalls / width
    updated = np.clip(wanted, 0, 1)
    values = updated * shortfalls - width / 2 * (updated - multipliers) ** 2
    return values, -labels * updated, (updated == wanted) / width


class Hinge(Listed):
    def __init__(self, design: Design, target: Target, penalty: float, width: float) -> None:
        super().__init__(design, hinge, target, penalty)
        self._width = width
        self._multipliers = design.scratch("multipliers", 1, np.float64)
        design.fold(lambda _, tile: self._multipliers[tile].fill(0), list)

    def minimise(self, point: Point, limit: int) -> Fit:
        curve: list[float] = []
        gap, steps = 1.0, 0
        while True:
            # A round need be only as exact as its multipliers are.
            tolerance = max(gap, _GAP) * 1e-4
            fit = minimise(self.design.job, self, point, tolerance, limit - steps)
            weights, steps = fit.weights, steps + max(fit.iterations, 1)
            value, slack = self._update(weights)
            curve += [value] * (max(fit.iterations, 1) + (not curve))
            gap = slack / max(value, 1e-6)
            converged = gap <= _GAP and tolerance <= _GAP * 1e-3 and fit.converged
            if converged or steps >= limit:
                return Fit(weights, value, converged, curve)
            self._width = max(self._width * _NARROWING, _NARROWEST)
            point = evaluated(self, weights)

    def _update(self, weights: Floats) -> tuple[float, float]:
        """Update the multipliers. Gives the true objective, and its gap from the dual's."""
        design, table = self.design, self.design.shares(weights)

        def work(sums: Floats, tile: Chunk) -> None:
            shortfalls = 1 - design.scores(tile.rows, table)[:, 0] * self.target.labels(tile.label)
            multipliers = self._multipliers[tile][0]
            np.clip(multipliers + shortfalls / self._width, 0, 1, out=multipliers)
            own = self.target.weights(tile.label, tile.weights)
            weighted = shortfalls if own is None else shortfalls * own
            sums += np.maximum(weighted, 0).sum(), weighted @ multipliers

        primal, dual = np.sum(design.fold(work, lambda: np.zeros(2)), axis=0) / self._total
        return self._penalised(weights, primal, weights)[0], primal - dual

    def _derivatives(self, tile: Chunk, scores: Floats) -> Derivatives:
        labels = self.target.labels(tile.label)
        return hinge(scores[:, 0], labels, self._multipliers[tile][0], self._width)

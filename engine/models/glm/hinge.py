"""Minimising the hinge loss of a support vector machine, as the limit of ever less smoothed ones.

Write u = 1 − ys for a row's shortfall from its margin. `losses.hinge` replaces |u| by
r = √(u² + smoothing²). Newton's method alone overshoots the corner of that, as its curvature is
tiny everywhere else. So each row keeps a dual variable q, which tends to the slope u / r of |u| and
takes Newton steps of its own. The row's curvature is then taken as (1 − q u / r) / 2r. This is
the primal-dual method of Chan, Golub and Mulet. The duality gap says when to stop.
"""

from collections.abc import Callable

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.models.glm.objectives import LabelCoding, RowObjective
from joinfit.engine.optim.lbfgs import Minimum, Point, Preconditioner, minimise, point_at
from joinfit.engine.optim.losses import Derivatives, hinge

_GAP_TOLERANCE = 1e-7  # as a share of the objective
_LEAST_PENALTY = 1e-10  # without one, a smoothed hinge of separable classes has no minimum
_COLD_SMOOTHING, _WARM_SMOOTHING = 1, 0.04  # to start with
_SHARPENING = 0.2  # what the smoothing is multiplied by from one round to the next
_LONGEST_DUAL_STEP = 0.99  # as a share of the way to its bound
_RENEWAL_DISCOUNT = 8  # the preconditioner is soon out of date, so its cost is understated


class HingeObjective(RowObjective):
    """The objective of a support vector machine, which also drives its own minimisation."""

    def __init__(
        self, design: DesignMatrix, coding: LabelCoding, penalty: float, is_warm: bool
    ) -> None:
        super().__init__(design, hinge, coding, max(penalty, _LEAST_PENALTY))
        self._smoothing = _WARM_SMOOTHING if is_warm else _COLD_SMOOTHING
        self._duals = design.row_buffers("duals", 1, np.float64)  # each is between −1 and 1
        self._at_last_dual_step: tuple[Floats, float] | None = None  # the weights and smoothing

    def minimise(self, point: Point, max_iterations: int, on_step: Callable[[], None]) -> Minimum:
        """Run L-BFGS in rounds, each with less smoothing, until the duality gap has closed."""
        curve, gap = [self._value_and_gap(point.weights)[0]], 1.0
        while True:
            tolerance = max(gap, _GAP_TOLERANCE) * _SHARPENING / 100
            fit = minimise(self, point, tolerance, max_iterations + 1 - len(curve), on_step)
            value, gap = self._value_and_gap(fit.weights)
            curve += [value] * max(fit.iterations, 1)
            is_closed = gap <= _GAP_TOLERANCE
            if (is_closed and tolerance <= _GAP_TOLERANCE) or len(curve) > max_iterations:
                return Minimum(fit.weights, value, is_closed and fit.converged, curve)
            if not is_closed:
                self._smoothing *= _SHARPENING
            point = point_at(self, fit.weights)

    def preconditioner(self) -> Preconditioner:
        """Step the dual variables, and approximate the inverse Hessian by their curvatures."""
        old_weights, old_smoothing = self._at_last_dual_step or (self._last_weights, None)
        table = self._design.lookup_table(np.hstack([old_weights, self._last_weights]))

        def update(_: object, tile: Chunk) -> None:
            scores = self._design.scores(tile.rows, table)
            old, new = 1 - scores.T * self._coding.encode(tile.label)  # the shortfalls
            duals = self._duals[tile][0]
            if old_smoothing is None:
                duals.fill(0)
            else:  # solve q r(u) = u, linearised about the old shortfalls
                magnitudes = np.sqrt(old**2 + old_smoothing**2)
                stepped = (new - duals * old / magnitudes * (new - old)) / magnitudes
                kept = (1 - _LONGEST_DUAL_STEP) * duals
                np.clip(stepped, kept - _LONGEST_DUAL_STEP, kept + _LONGEST_DUAL_STEP, out=duals)
            magnitudes = np.sqrt(new**2 + self._smoothing**2)
            curvatures = (1 - duals * new / magnitudes) / (2 * magnitudes)
            weights = self._row_weights(tile)
            self._curvatures[tile][0] = curvatures if weights is None else curvatures * weights

        self._design.reduce(update, list)
        self._at_last_dual_step = self._last_weights, self._smoothing
        solve, cost, is_complete = super().preconditioner()
        return Preconditioner(solve, cost / _RENEWAL_DISCOUNT, is_complete)

    def _value_and_gap(self, weights: Floats) -> tuple[float, float]:
        """Return the objective with the true hinge, and the duality gap as a share of it.

        At a minimum of the smoothed objective, the multipliers α = −yL' are feasible for the dual
        problem, and the gap is the mean of max(u, 0) − αu.
        """
        table = self._design.lookup_table(weights)

        def add(sums: Floats, tile: Chunk) -> None:
            labels, scores = self._coding.encode(tile.label), self._design.scores(tile.rows, table)
            multipliers = -labels * self._derivatives(tile, scores)[1]
            shortfalls = 1 - scores[:, 0] * labels
            if (row_weights := self._row_weights(tile)) is not None:
                shortfalls *= row_weights
            sums += np.maximum(shortfalls, 0).sum(), shortfalls @ multipliers

        by_thread = self._design.reduce(add, lambda: np.zeros(2))
        primal, dual = np.sum(by_thread, axis=0) / self._n_rows
        value = float(primal + np.vdot(self._ridge * weights, weights) / 2)
        return value, float(abs(primal - dual) / max(value, 1e-4))

    def _derivatives(self, tile: Chunk, scores: Floats) -> Derivatives:
        return hinge(scores[:, 0], self._coding.encode(tile.label), self._smoothing)

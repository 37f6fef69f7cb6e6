"""The lasso and the elastic net: the minimum of ½θᵀ(A + λ₂I)θ − bᵀθ + λ₁‖θ‖₁.

A and b are `NormalEquations`, from which the intercept is eliminated first.
Only a working set of features is ever written out. On it, coordinate descent finds which weights
are not 0, and damped Newton steps cross the long valleys that collinear levels make.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.optim._descent import sweep
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.engine.optim.ridge import RidgeSolution, ill_conditioned

_TOLERANCE = 1e-10  # of any gradient, as a share of the largest at 0
_FIRST_SET = 500  # the features that may join the working set at once, at least
_LOOSE_GOAL = 0.03  # the share of the worst violation that may be left while the set still grows
_ROUNDS = 3000  # Newton steps on one working set, after which the problem is ill-conditioned
_SWEEPS = 5  # of coordinate descent, between Newton steps
_RETRIES = 10  # of a Newton step in which weights change their sign
_DIRECT_WEIGHTS = 300  # with more weights that are not 0, a Newton step is found iteratively
_ITERATIONS, _FORCING = 150, 0.2  # the limit and the tolerance of that iteration
_LEAST_DAMPING = 1e-13


def lasso(
    system: NormalEquations,
    l1_reg: float,
    l2_reg: float,
    check_cancelled: Callable[[], None],
    start: Floats | None = None,
) -> RidgeSolution:
    """Minimise the mean squared error with both penalties, from the weights `start` or from 0."""
    ridge, means, target = l2_reg * system.rows, system.means, system.centred_target
    centred_squares = system.diagonal - system.rows * means**2
    usable = (centred_squares > 1e-12 * system.diagonal) & (system.penalised > 0)
    scale = usable / np.sqrt(np.where(usable, centred_squares + ridge, 1))  # to a unit diagonal
    thresholds = l1_reg * system.rows * scale
    tolerance = _TOLERANCE * abs(scale * target).max(initial=0)

    weights, members = np.zeros(len(scale)), np.zeros(len(scale), np.bool_)
    if start is not None:
        weights[usable] = start[usable] / scale[usable]
    while True:
        unscaled = scale * weights
        gradient = scale * (system.centred_dot(unscaled) + ridge * unscaled - target)
        violations = _violations(weights, gradient, thresholds)
        if violations.max(initial=0) <= tolerance:
            return RidgeSolution(system.with_intercept(unscaled))
        outside = np.flatnonzero((violations > tolerance) & ~members)
        goal = tolerance / 2
        if len(outside):
            room = max(_FIRST_SET, 2 * np.count_nonzero(weights))
            members[outside[np.argsort(-violations[outside], kind="stable")[:room]]] = True
            members |= weights != 0
            chosen = np.flatnonzero(members)
            working = _WorkingSet(
                system, chosen, scale[chosen], ridge, thresholds[chosen], check_cancelled
            )
            goal = max(goal, _LOOSE_GOAL * violations.max())
        weights[chosen] = working.minimise(weights[chosen], gradient[chosen], goal)


def _violations(weights: Floats, gradient: Floats, thresholds: Floats) -> Floats:
    """Return how far each weight is from the condition that holds at the minimum."""
    return np.where(
        weights, abs(gradient + np.sign(weights) * thresholds), (abs(gradient) - thresholds).clip(0)
    )


class _WorkingSet:
    """The problem on some features, scaled to a unit diagonal for the kernel `sweep`.

    `sweep` does the coordinate descent. A *violation* is how far a weight is from the condition
    that holds at the minimum.
    """

    def __init__(
        self,
        system: NormalEquations,
        chosen: Ints,
        scale: Floats,
        ridge: float,
        thresholds: Floats,
        check_cancelled: Callable[[], None],
    ) -> None:
        scaling = diags_array(scale)
        gram = csr_array(scaling @ system.among(chosen) @ scaling + diags_array(ridge * scale**2))
        self._gram = gram
        self._rows = gram.data, gram.indices.astype(np.int64), gram.indptr.astype(np.int64)
        self._means = scale * system.means[chosen] * np.sqrt(system.rows)
        self._thresholds = thresholds
        self._check_cancelled = check_cancelled
        self._damping = 1e-2
        self._rounds = 0

    def minimise(self, weights: Floats, gradient: Floats, goal: float) -> Floats:
        """Descend until no violation is over `goal`. `gradient` is that of the smooth part."""
        self._descend(weights, gradient)
        while True:
            self._rounds += 1
            if self._rounds > _ROUNDS:
                raise ill_conditioned()
            if _violations(weights, gradient, self._thresholds).max() <= goal:
                return weights
            self._check_cancelled()
            trial = self._newton(weights, gradient)
            trial_gradient = gradient + self._dot(trial - weights)
            self._descend(trial, trial_gradient)
            change = (trial - weights) @ (gradient + trial_gradient) / 2
            if change + self._thresholds @ (abs(trial) - abs(weights)) < 0:
                weights, gradient = trial, trial_gradient
                self._damping = max(self._damping / 3, _LEAST_DAMPING)
            else:
                self._descend(weights, gradient)
                self._damping = min(self._damping * 5, 1)

    def _descend(self, weights: Floats, gradient: Floats) -> None:
        sweep(*self._rows, self._means, self._thresholds, weights, gradient, _SWEEPS)

    def _newton(self, weights: Floats, gradient: Floats) -> Floats:
        """Return the weights after a damped Newton step on those that are not 0.

        A weight that would change its sign stops at 0, and the others' step is found again.
        """
        signs, free = np.sign(weights), weights != 0
        step = np.zeros_like(weights)
        for _ in range(_RETRIES):
            downhill = -(
                gradient + signs * self._thresholds + self._dot(step) + self._damping * step
            )
            step[free] += self._solve(np.flatnonzero(free), downhill[free])
            crossed = free & (signs * (weights + step) <= 0)
            step[crossed], free = -weights[crossed], free & ~crossed
            if not crossed.any():
                break
        return weights + step

    def _solve(self, free: Ints, target: Floats) -> Floats:
        gram, means, size = self._gram[free][:, free], self._means[free], len(free)
        if size <= _DIRECT_WEIGHTS:
            hessian = gram.toarray() - np.outer(means, means) + self._damping * np.eye(size)
            return np.linalg.solve(hessian, target).astype(np.float64)
        operator = LinearOperator(
            (size, size),
            lambda x: gram @ x - means * (means @ x) + self._damping * x,
            dtype=np.float64,
        )
        return np.asarray(cg(operator, target, rtol=_FORCING, maxiter=_ITERATIONS)[0], np.float64)

    def _dot(self, step: Floats) -> Floats:
        return np.asarray(self._gram @ step - self._means * (self._means @ step))

"""L-BFGS on top of a preconditioner, which is renewed as the curvature changes.

Plain L-BFGS builds its inverse Hessian by updating a multiple of the identity. Here the updates
apply to the objective's own approximation of it. With a fresh one that covers every column, a step
is Newton's. The history of steps corrects for what the approximation leaves out, and for its age.
See Nocedal and Wright, Numerical Optimization, sections 3.5 and 7.2.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.blas import daxpy

from joinfit.engine.arrays import Floats
from joinfit.errors import TrainingError
from joinfit.memory import current_budget

InverseHessian = Callable[[Floats], Floats]  # maps a gradient to a step of the same shape

_SHORTEST_HISTORY, _LONGEST_HISTORY = 3, 20
_HISTORY_BYTES = 256 << 20
_GOOD_PROGRESS = 0.03  # the share of the expected gain that a good step leaves
_LONGEST_PATIENCE = 40  # steps, beyond its own cost, for which a poor preconditioner is kept
_ROUNDING = 1e-8  # a relative gain that may be too small for a line search to see
_UNBOUNDED = 1e6  # an objective that is this many times its first value below 0 has no minimum

_MAX_TRIALS = 25
_SUFFICIENT_DECREASE, _SUFFICIENT_FLATTENING = 1e-4, 0.9  # c₁ and c₂ in Wolfe's conditions


class Preconditioner(NamedTuple):
    """An approximate inverse Hessian, with what the solver needs to decide when to renew it."""

    solve: InverseHessian
    cost: float  # of making it, in evaluations of the objective
    is_complete: bool  # it is the whole Hessian, apart from sampling error


class Objective(Protocol):
    """A smooth function to minimise. The weights may have any shape."""

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """Return the value, and the gradient in the shape of the weights."""

    def preconditioner(self) -> Preconditioner:
        """Approximate the inverse Hessian at the weights that were last evaluated."""


class Point(NamedTuple):
    """Some weights, with the objective's value and gradient there."""

    weights: Floats
    value: float
    gradient: Floats


@dataclass
class Minimum:
    """Where the solver stopped, and how it got there."""

    weights: Floats
    value: float
    converged: bool
    curve: list[float] = field(default_factory=list)  # the value at the start and after each step

    @property
    def iterations(self) -> int:
        """The number of steps that were taken."""
        return len(self.curve) - 1


class _Update(NamedTuple):
    step: Floats  # s, the change in the weights
    gradient_change: Floats  # y
    curvature: float  # sᵀy, which is positive


def point_at(objective: Objective, weights: Floats) -> Point:
    """Evaluate the objective at some weights."""
    return Point(weights, *objective.evaluate(weights))


def minimise(
    objective: Objective,
    point: Point,
    tolerance: float,
    max_iterations: int,
    on_step: Callable[[], None],
) -> Minimum:
    """Descend from `point`, which must be the last one that was evaluated.

    With gradient g and inverse Hessian H⁻¹, a quadratic model expects the next step to gain
    gᵀH⁻¹g / 2. The solver has converged when that is at most `tolerance` times the value.
    `on_step` is called before each step, to report progress or to raise.
    """
    if not _is_finite(point):
        raise TrainingError("the loss or its derivative is not finite at the first weights")
    curve = [point.value]
    history: deque[_Update] = deque(maxlen=_history_length(point.weights))
    preconditioner = objective.preconditioner()
    age = 0  # the steps since the preconditioner was made
    patience = preconditioner.cost / 2  # the age from which slow progress renews it
    last_gain = np.inf
    while True:
        scale = max(abs(point.value), 1e-4 * abs(curve[0]))  # the minimum itself may be 0
        direction = _direction(point.gradient, history, preconditioner.solve)
        gain = -float(np.vdot(direction, point.gradient)) / 2
        if 0 <= gain <= tolerance * scale or len(curve) > max_iterations:
            return Minimum(point.weights, point.value, gain <= tolerance * scale, curve)

        if age >= max(patience, 1) and gain > _GOOD_PROGRESS * last_gain:
            preconditioner, age = objective.preconditioner(), 0
            if preconditioner.is_complete:
                history.clear()
            else:
                patience = min(2 * patience, _LONGEST_PATIENCE + preconditioner.cost)
            continue

        on_step()
        lower = _line_search(objective, point, direction) if gain > 0 else None
        if lower is None:
            objective.evaluate(point.weights)  # to leave the objective there, and not at a trial
            if age == 0 and not history:  # starting afresh would give the same direction
                return Minimum(point.weights, point.value, gain <= _ROUNDING * scale, curve)
            preconditioner, age = objective.preconditioner(), 0
            history.clear()
            continue

        step, gradient_change = lower.weights - point.weights, lower.gradient - point.gradient
        curvature = float(np.vdot(step, gradient_change))
        if curvature > 0:
            history.append(_Update(step, gradient_change, curvature))
        point, age, last_gain = lower, age + 1, gain
        curve.append(point.value)
        if point.value < -_UNBOUNDED * (abs(curve[0]) + 1):
            raise TrainingError("the loss falls without limit: it must have a lower bound")


def _history_length(weights: Floats) -> int:
    affordable = min(_HISTORY_BYTES, current_budget().limit // 4) // (2 * weights.nbytes)
    return min(max(affordable, _SHORTEST_HISTORY), _LONGEST_HISTORY)


def _direction(gradient: Floats, history: deque[_Update], solve: InverseHessian) -> Floats:
    """Return −H⁻¹g by the two-loop recursion, with `solve` as the initial inverse Hessian."""
    direction, alphas = -gradient, []
    for step, gradient_change, curvature in reversed(history):
        alphas.append(np.vdot(step, direction) / curvature)
        direction = _add_scaled(direction, -alphas[-1], gradient_change)
    direction = solve(direction)
    if history:  # scale it to agree with the curvature along the latest step
        _, gradient_change, curvature = history[-1]
        direction *= curvature / np.vdot(gradient_change, solve(gradient_change))
    for (step, gradient_change, curvature), alpha in zip(history, reversed(alphas), strict=True):
        beta = np.vdot(gradient_change, direction) / curvature
        direction = _add_scaled(direction, alpha - beta, step)
    return direction


def _add_scaled(into: Floats, amount: float, other: Floats) -> Floats:
    """Add in place where possible: with many weights, a temporary takes most of the time."""
    return np.reshape(daxpy(other.ravel(), into.ravel(), a=amount), into.shape)


class _Trial(NamedTuple):
    length: float  # of the step, as a multiple of the direction
    value: float
    slope: float  # of the objective along the direction


def _line_search(objective: Objective, start: Point, direction: Floats) -> Point | None:
    """Find a point along `direction` that meets the strong Wolfe conditions.

    After half the trials, any point that is enough lower will do. The one that is returned was
    the last to be evaluated. None means that no lower point was found.
    """
    origin = _Trial(0, start.value, float(np.vdot(start.gradient, direction)))
    too_short, length = origin, 1.0
    too_long: _Trial | None = None
    for attempt in range(_MAX_TRIALS):
        point = point_at(objective, start.weights + length * direction)
        if _is_finite(point):
            trial = _Trial(length, point.value, float(np.vdot(point.gradient, direction)))
            is_lower = trial.value < origin.value + _SUFFICIENT_DECREASE * length * origin.slope
            is_flatter = abs(trial.slope) <= -_SUFFICIENT_FLATTENING * origin.slope
            if is_lower and (is_flatter or attempt > _MAX_TRIALS // 2):
                return point
            if is_lower and trial.slope < 0:
                too_short = trial
            else:
                too_long = trial
        else:
            too_long = _Trial(length, np.inf, np.inf)
        length = 4 * length if too_long is None else _interpolate(too_short, too_long)
        if -length * origin.slope < 1e-15 * abs(origin.value):  # rounding would hide the gain
            break
    return None


def _interpolate(short: _Trial, long: _Trial) -> float:
    """Return the minimum of the cubic through two trials, kept away from both ends."""
    width = long.length - short.length
    with np.errstate(all="ignore"):
        d1 = np.float64(short.slope + long.slope - 3 * (long.value - short.value) / width)
        d2 = np.sqrt(d1 * d1 - short.slope * long.slope)
        share = 1 - (long.slope + d2 - d1) / (long.slope - short.slope + 2 * d2)
    if not np.isfinite(share) or long.value - short.value > -1e3 * short.slope * width:
        share = 0.05  # the rise is exponential, which a cubic would take for a gentle one
    return short.length + width * float(np.clip(share, 0.02, 0.9))


def _is_finite(point: Point) -> bool:
    return bool(np.isfinite(point.value) and np.isfinite(point.gradient).all())

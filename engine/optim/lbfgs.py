"""L-BFGS on top of a preconditioner that is renewed as the curvature changes.

With a fresh preconditioner that covers every column, a step is Newton's.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.blas import daxpy

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.models.glm.gram import Solve
from joinfit.errors import TrainingError

_PAIRS = 20
_PAIRS_BYTES = 256 << 20
_TRIALS = 25
_ROUNDING = 1e-8  # a relative gain that may be too small for a line search to see
_BOTTOMLESS = 1e6  # times the first value, below 0
_GOOD_PROGRESS = 0.03  # the share of the expected gain that is left after a step


class Preconditioner(NamedTuple):
    solve: Solve
    cost: float  # in evaluations
    whole: bool  # it is the Hessian, but for sampling


class Objective(Protocol):
    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """The value and the gradient."""

    def preconditioner(self) -> Preconditioner:
        """For the weights that were last evaluated."""


class Point(NamedTuple):
    weights: Floats
    value: float
    gradient: Floats


@dataclass
class Minimum:
    weights: Floats
    value: float
    converged: bool
    curve: list[float] = field(default_factory=list)  # the value at the start and after each step

    @property
    def iterations(self) -> int:
        return len(self.curve) - 1


def evaluated(objective: Objective, weights: Floats) -> Point:
    return Point(weights, *objective.evaluate(weights))


def minimise(job: Job, objective: Objective, point: Point, tolerance: float, limit: int) -> Minimum:
    """Step until the gain that is still expected is `tolerance` of the value, or `limit` times.

    `point` must be the last that was evaluated.
    """
    if not _finite(point):
        raise TrainingError("the loss or its derivative is not finite at the first weights")
    curve = [point.value]
    length = min(
        max(min(_PAIRS_BYTES, job.memory_limit // 4) // (2 * point.weights.nbytes), 3), _PAIRS
    )
    pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=length)
    approximate = objective.preconditioner()
    age, patience, last = 0, approximate.cost / 2, np.inf
    while True:
        scale = max(abs(point.value), 1e-4 * abs(curve[0]))
        direction = _direction(point.gradient, pairs, approximate.solve)
        gain = -float(np.vdot(direction, point.gradient)) / 2
        if 0 <= gain <= tolerance * scale or len(curve) > limit:
            return Minimum(point.weights, point.value, gain <= tolerance * scale, curve)
        if age >= max(patience, 1) and gain > _GOOD_PROGRESS * last:
            approximate, age = objective.preconditioner(), 0
            if approximate.whole:
                pairs.clear()
            else:
                patience = min(2 * patience, 40 + approximate.cost)
            continue
        job.advance()
        found = _line_search(objective, point, direction) if gain > 0 else None
        if found is None:
            objective.evaluate(point.weights)
            if not (age or pairs):
                return Minimum(point.weights, point.value, gain <= _ROUNDING * scale, curve)
            approximate, age = objective.preconditioner(), 0
            pairs.clear()
            continue
        step, change = found.weights - point.weights, found.gradient - point.gradient
        if (bend := float(np.vdot(step, change))) > 0:
            pairs.append((step, change, bend))
        point, age, last = found, age + 1, gain
        curve.append(point.value)
        if point.value < -_BOTTOMLESS * (abs(curve[0]) + 1):
            raise TrainingError("the loss falls without limit: it must have a lower bound")


def _direction(
    gradient: Floats, pairs: deque[tuple[Floats, Floats, float]], solve: Solve
) -> Floats:
    direction, amounts = -gradient, []
    for step, change, bend in reversed(pairs):
        amounts.append(np.vdot(step, direction) / bend)
        direction = _added(direction, -amounts[-1], change)
    direction = solve(direction)
    if pairs:
        _, change, bend = pairs[-1]
        direction *= bend / np.vdot(change, solve(change))
    for (step, change, bend), amount in zip(pairs, reversed(amounts), strict=True):
        direction = _added(direction, amount - np.vdot(change, direction) / bend, step)
    return direction


def _added(into: Floats, amount: float, other: Floats) -> Floats:
    """In place where it can be: with many weights, a temporary would take most of the time."""
    return np.reshape(daxpy(other.ravel(), into.ravel(), a=amount), into.shape)


class _Trial(NamedTuple):
    step: float
    value: float
    slope: float


def _line_search(objective: Objective, start: Point, direction: Floats) -> Point | None:
    """A point that meets Wolfe's conditions, or at least is lower. It was evaluated last."""
    first = _Trial(0, start.value, float(np.vdot(start.gradient, direction)))
    low, high, step = first, None, 1.0
    for tried in range(_TRIALS):
        weights = start.weights + step * direction
        point = evaluated(objective, weights)
        if not _finite(point):
            high = _Trial(step, np.inf, np.inf)
        else:
            trial = _Trial(step, point.value, float(np.vdot(point.gradient, direction)))
            lower = trial.value < first.value + 1e-4 * step * first.slope
            if lower and (abs(trial.slope) <= -0.9 * first.slope or tried > _TRIALS // 2):
                return point
            low, high = (trial, high) if lower and trial.slope < 0 else (low, trial)
        step = 4 * step if high is None else _between(low, high)
        if -step * first.slope < 1e-15 * abs(first.value):
            break
    return None


def _between(low: _Trial, high: _Trial) -> float:
    """The minimum of the cubic through both, kept off the ends."""
    width = high.step - low.step
    with np.errstate(all="ignore"):
        d1 = np.float64(low.slope + high.slope - 3 * (high.value - low.value) / width)
        d2 = np.sqrt(d1 * d1 - low.slope * high.slope)
        share = 1 - (high.slope + d2 - d1) / (high.slope - low.slope + 2 * d2)
    if not np.isfinite(share) or high.value - low.value > -1e3 * low.slope * width:
        share = 0.05  # the rise is exponential, which a cubic would take for a gentle one
    return low.step + width * float(np.clip(share, 0.02, 0.9))


def _finite(point: Point) -> bool:
    return bool(np.isfinite(point.value) and np.isfinite(point.gradient).all())

"""Choosing `l2_reg` by cross-validation, on sums that are already in hand."""

from collections.abc import Callable, Sequence
from functools import cache
from math import inf, log10

from joinfit.engine.evaluator.moments import Moments
from joinfit.engine.models.linear.design import Design
from joinfit.engine.models.linear.solvers import Ridge
from joinfit.errors import TrainingError

UNVALIDATED = 1e-3  # for rows too few to be cut in two
_LARGEST = 3  # as a power of ten
_GAIN = 1e-6  # a smaller share of the error is no reason to move
_AMPLE_ROWS, _MANY_LEVELS = 10_000, 400  # with both, one fold says enough, and each is dear


def choose_penalty(
    moments: Moments,
    parts: Sequence[int],
    design: Callable[[list[int]], Design],
    ordered: bool,
    pulse: Callable[[], None],
) -> float:
    """Each part is predicted from the others; of `ordered` parts, only the last is."""
    if len(parts) < 2:
        return UNVALIDATED
    large = moments.rows(parts[-1:]) >= _AMPLE_ROWS and moments.offsets[-1] > _MANY_LEVELS
    folds = []
    for validated in parts[-1:] if ordered or large else parts:
        own = design([part for part in parts if part != validated])
        folds.append((own, Ridge(own.system, pulse), [validated]))

    @cache
    def error(power: float) -> float:
        try:
            return sum(
                own.formula(ridge.solve(10**power, rough=True).weights).squared_error(moments, part)
                for own, ridge, part in folds
            )
        except TrainingError:
            return inf

    # Downhill in steps of ten and then of three, from a penalty that weighs as much as ten rows.
    best = float(max(round(1 - log10(moments.rows(parts))), -6))
    smallest = max(best - (2 if large else 4), -9)
    for step in (1, -1, 0.5, -0.5):
        while smallest <= best + step <= _LARGEST and (
            error(best) * (1 - _GAIN) > error(best + step) or (step > 0 and error(best) == inf)
        ):
            best += step
    return float(10**best)

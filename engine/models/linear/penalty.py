"""Choosing `l2_reg` by cross-validation, on sums that are already in hand."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import inf, log10

from joinfit.engine.evaluator.moments import Moments
from joinfit.engine.models.linear.design import Design
from joinfit.engine.models.linear.solvers import Ridge
from joinfit.errors import TrainingError

UNVALIDATED = 1e-3  # for rows too few to be cut in two
_LARGEST = 3  # as a power of ten
_GAIN = 1e-6  # a smaller share of the error is no reason to move
_AMPLE_ROWS, _MANY_UNKNOWNS = 10_000, 400


def choose_penalty(
    samples: Iterable[Moments],
    training: Sequence[int],
    design: Callable[[Moments, list[int]], Design],
    ordered: bool,
    pulse: Callable[[], None],
) -> tuple[float, dict[float, float]]:
    """The penalty that serves a model of each sample best, and the error of each that was tried.

    Each part is predicted from the others; of `ordered` parts, only the last is.
    """
    folds, counts, large = [], [], False
    for moments in samples:
        parts = [part for part in training if part in moments.parts]
        if len(parts) > 1:
            large = one_fold_is_enough(moments.count(parts[-1:]), moments.offsets[-1])
            counts.append(moments.count(parts))
            for validated in parts[-1:] if ordered or large else parts:
                own = design(moments, [part for part in parts if part != validated])
                folds.append((own, Ridge(own.system, pulse), [validated]))
    if not folds:
        return UNVALIDATED, {}
    tried = {}

    def error(penalty: float) -> float:
        tried[penalty] = sum(
            own.formula(ridge.solve(penalty, rough=True).weights).squared_error(own.moments, part)
            for own, ridge, part in folds
        )
        return tried[penalty]

    return search(error, sum(counts) / len(counts), large), tried


def one_fold_is_enough(rows: float, unknowns: int) -> bool:
    """Whether a fold has the rows to judge a penalty alone, where each more would be dear."""
    return rows >= _AMPLE_ROWS and unknowns > _MANY_UNKNOWNS


def search(error: Callable[[float], float], rows: float, large: bool) -> float:
    """Downhill in steps of ten and then of three, from a penalty that weighs like ten rows."""

    @cache
    def at(power: float) -> float:
        try:
            return error(10**power)
        except TrainingError:
            return inf

    best = float(max(round(1 - log10(rows)), -6))
    smallest = max(best - (2 if large else 4), -9)
    for step in (1, -1, 0.5, -0.5):
        while smallest <= best + step <= _LARGEST and (
            at(best) * (1 - _GAIN) > at(best + step) or (step > 0 and at(best) == inf)
        ):
            best += step
    return float(10**best)

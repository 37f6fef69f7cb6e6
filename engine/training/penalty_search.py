"""Choosing `l2_reg` for a ridge regression by cross-validation, from sums that are already loaded.

Each training fold has its own sums, so a model is fitted to some folds and tested on another
without reading any row. The held-out rows take no part.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from math import inf, log10
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.engine.training import thresholds
from joinfit.engine.training.counting import RowCount
from joinfit.engine.training.folds import Folds
from joinfit.errors import TrainingError

ErrorCurve = Callable[[float], float]  # a sum of squared errors, as a function of `l2_reg`


class RidgeTrial(NamedTuple):
    """A ridge regression that is fitted to some folds and tested on some, for any penalty."""

    system: NormalEquations
    error: ErrorCurve


class RidgeProblem(NamedTuple):
    """The training rows of one ridge regression."""

    fold_rows: Mapping[int, float]  # for each training fold that has any
    row_count: RowCount  # of those folds together
    trial: Callable[[list[int], list[int]], RidgeTrial]  # fits the first folds, tests the second


class _Validation(NamedTuple):
    errors: list[ErrorCurve]  # their sum estimates the error on new rows
    rows: float  # the number of rows, which sets the penalty that the search starts from
    decades: int  # how many powers of ten below its start the search may go


def choose_penalty(problems: Iterable[RidgeProblem], folds: Folds) -> tuple[float, Floats]:
    """Return the penalty that serves all the problems best, and the curve of those tried.

    The curve has the shape (penalties, 2): each penalty, from the least, and its total error.
    """
    validations = [found for problem in problems if (found := _validation(problem, folds))]
    if not validations:
        return thresholds.UNVALIDATED_PENALTY, np.empty((0, 2))
    errors = [error for validation in validations for error in validation.errors]
    tried = {}

    def total_error(l2_reg: float) -> float:
        tried[l2_reg] = sum(error(l2_reg) for error in errors)
        return tried[l2_reg]

    rows = sum(validation.rows for validation in validations) / len(validations)
    best = _descend(total_error, rows, min(validation.decades for validation in validations))
    return best, np.array(sorted(tried.items())).reshape(-1, 2)


def _validation(problem: RidgeProblem, split: Folds) -> _Validation | None:
    """Choose how to estimate a problem's error on new rows. Return None if nothing can."""
    folds, count = list(problem.fold_rows), problem.row_count
    # Rows that were grouped, with counts as weights, cannot be divided fairly among folds.
    if count.repeats and split.is_random:
        whole = problem.trial(folds, folds)
        if count.is_aggregated(len(whole.system.target)):
            error = _generalised_error(whole, count.rows)
            return _Validation([error], count.rows, thresholds.DECADES_WITH_ONE_ESTIMATE)
    if len(folds) < 2:
        return None

    def trial_on(tested: int) -> RidgeTrial:
        return problem.trial([fold for fold in folds if fold != tested], [tested])

    last = trial_on(folds[-1])
    rows = count.rows if count.are_counts else count.listed
    is_ample = problem.fold_rows[folds[-1]] >= thresholds.AMPLE_FOLD_ROWS
    if is_ample and len(last.system.target) > thresholds.MANY_UNKNOWNS:
        return _Validation([last.error], rows, thresholds.DECADES_WITH_ONE_ESTIMATE)
    # Of ordered folds only the last is tested, so that later rows never predict earlier ones.
    others = [] if split.ordered else [trial_on(fold).error for fold in folds[:-1]]
    return _Validation([*others, last.error], rows, thresholds.DECADES_WITH_ALL_FOLDS)


def _generalised_error(trial: RidgeTrial, rows: float) -> ErrorCurve:
    """Estimate the leave-one-out error from the training error, as RSS / (1 - df / rows)².

    This is generalised cross-validation. The degrees of freedom df are the sum of v / (v + λ)
    over the eigenvalues v of the features' covariance.
    """
    variances = _eigenvalues(trial.system)

    def error(l2_reg: float) -> float:
        freedom = int(trial.system.intercept) + float(np.sum(variances / (variances + l2_reg)))
        return trial.error(l2_reg) / (1 - freedom / rows) ** 2 if freedom < rows else inf

    return error


def _eigenvalues(system: NormalEquations) -> Floats:
    """Return the covariance's eigenvalues. For a large one, its diagonal stands in for them."""
    unknowns = np.flatnonzero(system.diagonal * system.penalised)
    if len(unknowns) > thresholds.MANY_UNKNOWNS:
        variances = system.diagonal[unknowns] / system.rows - system.means[unknowns] ** 2
    else:
        variances = np.linalg.eigvalsh(system.covariance(unknowns)).astype(np.float64)
    return np.asarray(variances, np.float64).clip(0)


def _descend(error: ErrorCurve, rows: float, decades: int) -> float:
    """Return a penalty at which `error` is locally least.

    The search starts near 10 / rows, where the penalty weighs as much as ten rows. It moves by
    factors of 10 and then of √10, and at most `decades` powers of ten below its start.
    """

    @cache
    def error_at(power: float) -> float:
        try:
            return error(10**power)
        except TrainingError:  # too ill-conditioned with so small a penalty
            return inf

    def improves(power: float, step: float) -> bool:
        if error_at(power) * (1 - thresholds.LEAST_PENALTY_GAIN) > error_at(power + step):
            return True
        return step > 0 and error_at(power) == inf

    best = float(max(round(1 - log10(rows)), thresholds.SMALLEST_START_POWER))
    smallest = max(best - decades, thresholds.SMALLEST_POWER)
    for step in (1, -1, 0.5, -0.5):
        while smallest <= best + step <= thresholds.LARGEST_POWER and improves(best, step):
            best += step
    return float(10**best)

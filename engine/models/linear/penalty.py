"""Choosing `l2_reg` by cross-validation, on sums that are already in hand."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from math import inf, log10
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.engine.training import table
from joinfit.engine.training.counting import RowCount
from joinfit.errors import TrainingError

_UNVALIDATED = 1e-3  # for rows too few to be cut in two
_LARGEST = 3  # as a power of ten
_GAIN = 1e-6  # a smaller share of the error is no reason to move
_AMPLE_ROWS, _MANY_UNKNOWNS = 10_000, 400

Error = Callable[[float], float]  # a sum of squared errors, as a function of the penalty


class Trial(NamedTuple):
    """A ridge regression that is fitted to some parts and tested on some, for any penalty."""

    system: NormalEquations
    error: Error


class Problem(NamedTuple):
    """The training rows of one model."""

    fold_rows: Mapping[int, float]  # of each training part that has any
    row_count: RowCount  # of those parts together
    trial: Callable[[list[int], list[int]], Trial]  # fits the first parts, and tests the second


class _Validation(NamedTuple):
    errors: list[Error]
    rows: float  # that the penalty is weighed against
    decades: int  # how far below its start the search may go


def choose_penalty(problems: Iterable[Problem], job: Job) -> tuple[float, dict[float, float]]:
    """Return the penalty that serves all the problems best, and the error of each one tried."""
    validations = [found for problem in problems if (found := _validation(problem, job))]
    if not validations:
        return _UNVALIDATED, {}
    tried = {}

    def total_error(penalty: float) -> float:
        tried[penalty] = sum(error(penalty) for each in validations for error in each.errors)
        return tried[penalty]

    rows = sum(each.rows for each in validations) / len(validations)
    return _search(total_error, rows, min(each.decades for each in validations)), tried


def _validation(problem: Problem, job: Job) -> _Validation | None:
    """Choose how to estimate a problem's error on new rows. Return None if nothing can."""
    folds, count = list(problem.fold_rows), problem.row_count
    if count.repeats and table.is_random(job):
        whole = problem.trial(folds, folds)
        if count.is_aggregated(len(whole.system.target)):
            return _Validation([_generalised_error(whole, count.rows)], count.rows, decades=2)
    if len(folds) < 2:
        return None

    def trial_on(tested: int) -> Trial:
        return problem.trial([fold for fold in folds if fold != tested], [tested])

    last = trial_on(folds[-1])
    rows = count.rows if count.are_counts else count.listed
    # One large fold can judge a penalty alone, where each other one would be dear.
    if problem.fold_rows[folds[-1]] >= _AMPLE_ROWS and len(last.system.target) > _MANY_UNKNOWNS:
        return _Validation([last.error], rows, decades=2)
    others = [] if table.is_ordered(job) else [trial_on(fold).error for fold in folds[:-1]]
    return _Validation([*others, last.error], rows, decades=4)


def _generalised_error(trial: Trial, rows: float) -> Error:
    """Estimate the leave-one-out error from the training error, as RSS / (1 - df / rows)².

    This is generalised cross-validation. The degrees of freedom df are the sum of v / (v + λ)
    over the eigenvalues v of the features' covariance.
    """
    variances = _spectrum(trial.system)

    def error(penalty: float) -> float:
        freedom = trial.system.intercept + float(np.sum(variances / (variances + penalty)))
        return trial.error(penalty) / (1 - freedom / rows) ** 2 if freedom < rows else inf

    return error


def _spectrum(system: NormalEquations) -> Floats:
    """Return the covariance's eigenvalues. Of a large one, the diagonal stands in for them."""
    unknowns = np.flatnonzero(system.diagonal * system.penalised)
    means = system.means[unknowns]
    if len(unknowns) > _MANY_UNKNOWNS:
        return np.maximum(system.diagonal[unknowns] / system.rows - means**2, 0)
    covariance = system.among(unknowns).toarray() / system.rows - np.outer(means, means)
    return np.maximum(np.linalg.eigvalsh(covariance), 0).astype(np.float64)


def _search(error: Error, rows: float, decades: int) -> float:
    """Go downhill in steps of ten and then of three, from a penalty that weighs like ten rows."""

    @cache
    def at(power: float) -> float:
        try:
            return error(10**power)
        except TrainingError:
            return inf

    best = float(max(round(1 - log10(rows)), -6))
    smallest = max(best - decades, -9)
    for step in (1, -1, 0.5, -0.5):
        while smallest <= best + step <= _LARGEST and (
            at(best) * (1 - _GAIN) > at(best + step) or (step > 0 and at(best) == inf)
        ):
            best += step
    return float(10**best)

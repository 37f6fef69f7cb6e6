"""Choosing a factorisation machine's two penalties, by its error on one validation fold.

Ridge regression tries a penalty for the price of a small solve, so it can cross-validate. Here each
trial is a fit. So one fold judges them, the trials go from strong penalties to weak ones and stop
early, and the best fit is kept for the real one to start from.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.models.factorization.objective import MachineObjective, Penalties
from joinfit.engine.models.factorization.start import spectral_start
from joinfit.engine.optim.lbfgs import Minimum
from joinfit.engine.training.counting import RowCount

_AMPLE_ROWS_PER_WEIGHT = 500  # with this many, no penalty that is worth trying matters
# A GROUP BY with fewer rows than this, each standing for more than that, is too coarse to split.
_FEW_GROUPS, _HEAVY_GROUP = 500, 10

# The linear penalties to try, each as the number of rows that it weighs as much as.
_LINEAR_PENALTIES = [100 / 3**step for step in range(7)]
_LINEAR_PENALTY_FOR_COUNTS = 3.0
# The factors' penalties to try, as shares of the least one that keeps every factor at 0. They are
# closest together just below that, where the error changes fastest.
_FACTOR_PENALTIES = 2.0 ** -np.array([-1, 0.5, 1, 1.5, 2, 3, 4, 5, 7, 9, 11, 13, 15, 17, 19, 21])
_PATIENCE = 2  # the search stops after this many trials in a row that are no better


class _Trial(NamedTuple):
    penalty: float
    fit: Minimum
    error: float


def is_worth_validating(count: RowCount, n_columns: int, rank: int) -> bool:
    """Say whether the penalties matter for these rows, and a fold of them can judge a fit."""
    is_coarse = count.listed < min(_FEW_GROUPS, count.rows / _HEAVY_GROUP)
    if is_coarse and count.is_aggregated(n_columns):
        return False
    return count.rows < _AMPLE_ROWS_PER_WEIGHT * n_columns * (rank + 1)


def choose_penalties(
    objective: MachineObjective,
    validation_folds: Sequence[int],
    count: RowCount,
    fitted_share: float,
    factor_penalty: float | None,
    seed: int,
) -> tuple[Penalties, Floats]:
    """Return the penalties for all the training rows, and weights for their fit to start from.

    `count` is of all the training rows, and `objective` covers `fitted_share` of them. The linear
    penalty is chosen first, with no factors. The factors' is chosen next, unless it is given.
    """

    def error(fit: Minimum) -> float:
        return objective.loss.mean_squared_error(fit.weights, validation_folds)

    # Counts may cut rows with the same features apart by their label. A fold then disagrees with
    # the others, and would favour the largest linear penalty, so only one is offered.
    penalties_in_rows = _LINEAR_PENALTIES
    if count.repeats and count.are_counts:
        penalties_in_rows = [_LINEAR_PENALTY_FOR_COUNTS]
    candidates = [rows / (count.rows * fitted_share) for rows in penalties_in_rows]
    linear = _best_trial(candidates, objective.minimise_linear, error)
    start, max_penalty = spectral_start(objective, linear.fit, seed)
    # A penalty stands for a prior, which counts for less the more rows there are.
    linear_penalty = linear.penalty * fitted_share
    if factor_penalty is not None:
        return Penalties(linear_penalty, factor_penalty), start

    def fit_factors(penalty: float) -> Minimum:
        if penalty >= max_penalty:  # every factor would fall to 0
            return replace(linear.fit, weights=np.pad(start[:, :1], ((0, 0), (0, objective.rank))))
        return objective.minimise(start, Penalties(linear.penalty, penalty), rough=True)

    best = _best_trial((max_penalty * _FACTOR_PENALTIES).tolist(), fit_factors, error)
    # A factor that is exactly 0 would stay so, although more rows may support it.
    weights = best.fit.weights.copy()
    weights[:, 1:] += start[:, 1:] / 10
    return Penalties(linear_penalty, best.penalty * fitted_share), weights


def _best_trial(
    penalties: Iterable[float], fit: Callable[[float], Minimum], error: Callable[[Minimum], float]
) -> _Trial:
    """Try the penalties in order until the error stops falling, and return the best."""
    best: _Trial | None = None
    misses = 0
    for penalty in penalties:
        minimum = fit(penalty)
        trial = _Trial(penalty, minimum, error(minimum))
        if best is None or trial.error < best.error:
            best, misses = trial, 0
        else:
            misses += 1
        if misses == _PATIENCE:
            break
    assert best is not None
    return best

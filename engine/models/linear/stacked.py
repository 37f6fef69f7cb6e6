"""The ridge regressions of many small groups, solved as one stack of dense systems.

Fitted one at a time, small groups would spend nearly all their time in Python's overheads. This
does what `CovarianceDesign` and `RidgeSolver` do, with an intercept and standardised numbers, on
arrays whose first axis is the group.

h is a row's feature vector, and a group's Σ is the sum of h hᵀ over its rows (see
`join/covariance/moments.py`).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.covariance import LinearFormula
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.covariance.moments import MISSING, VALUES
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.join.monomials.grouped import GroupedMoments
from joinfit.engine.models.linear.fitting import Regression
from joinfit.engine.training.folds import Folds
from joinfit.planner.features.roles import Features

LEAST_PENALTY = 1e-6  # with less, a system needs more care than one factorisation

_MOST_LEVELS = 200  # a group with more is not small
_BATCH_ENTRIES = 1 << 17  # of all the Σ in one stack


class _StackSolution(NamedTuple):
    stats: ColumnStats
    weights: Floats  # (groups, columns + levels); the label's column has the centred intercept
    residuals: Floats  # (groups, len(h)): the vector r for which a row's residual is rᵀh


def fit_stacked(
    grouped: GroupedMoments, l2_reg: float, folds: Folds, check_cancelled: Callable[[], None]
) -> Iterator[tuple[int, Regression, float]]:
    """Yield each small group that has training rows, its final model, and its squared error.

    The error is that of the fit to the training rows, on the evaluated rows.
    """
    features = replace(grouped.features, groups=())
    columns = len(features.numbers)
    first_level, sizes = value_position(columns), grouped.level_counts
    small = np.flatnonzero((sizes <= _MOST_LEVELS) & grouped.has_rows(folds.training))
    small = small[sizes[small].argsort(kind="stable")]  # so that a stack needs little padding
    batch = _BATCH_ENTRIES // (first_level + int(sizes[small].max(initial=0))) ** 2 + 1
    for start in range(0, len(small), batch):
        check_cancelled()
        groups = small[start : start + batch]
        by_fold = grouped.stacked(groups)  # (folds, groups, len(h), len(h))
        shifts = grouped.shifts[groups]
        sums = by_fold[folds.training].sum(axis=0)
        stats, weights, residuals = _solve(features, sums, shifts, l2_reg)
        errors = np.einsum("gi,fgij,gj->g", residuals, by_fold[folds.evaluated], residuals).clip(0)
        if folds.refits:
            sums = by_fold[folds.final].sum(axis=0)
            stats, weights, _ = _solve(features, sums, shifts, l2_reg)

        slopes = weights[:, :columns].copy()
        means = stats.offsets + shifts.astype(np.longdouble)
        intercepts = (weights[:, 0] + means[:, 0] - (slopes * means)[:, 1:].sum(axis=1)).tolist()
        slopes[:, 0] = 0
        for i, group in enumerate(groups.tolist()):
            all_level_weights, seen = weights[i, columns:], sums[i, CONSTANT, first_level:] > 0
            levels, level_weights, stop = [], [], 0
            for names in grouped.levels_of(group):
                span = slice(stop, stop + len(names))
                levels.append(list(compress(names, seen[span].tolist())))
                level_weights.append(all_level_weights[span][seen[span]])
                stop = span.stop
            formula = LinearFormula(
                float(intercepts[i]), slopes[i], stats.means[i], all_level_weights[:stop]
            )
            regression = Regression(features, formula, levels, level_weights, None)
            yield group, regression, float(errors[i])


def _solve(features: Features, sums: Floats, shifts: Floats, l2_reg: float) -> _StackSolution:
    """Solve (C Σ Cᵀ + λI) θ = C Σ c for each group, where C h is its features and cᵀh its label.

    `sums` holds each group's Σ, and `shifts` has the shape (groups, columns).
    """
    groups, columns = len(sums), np.arange(shifts.shape[1])
    first_level = value_position(len(columns))
    rows, first_moments = sums[:, :1, CONSTANT], sums[:, CONSTANT, :first_level]
    squares = sums.diagonal(0, 1, 2)[:, :first_level][:, VALUES]
    present = rows - first_moments[:, MISSING]
    stats = ColumnStats.of(features, rows, shifts, present, first_moments[:, VALUES], squares)
    inverse_scales = np.where(
        stats.constant, 0, np.where(stats.constant, 1, stats.variances) ** -0.5
    )
    inverse_scales[:, 0] = 1

    levels = np.arange(sums.shape[1] - first_level)
    change = np.zeros((groups, len(columns) + len(levels), sums.shape[1]))
    change[:, columns, CONSTANT] = -stats.offsets * inverse_scales
    change[:, columns, value_position(0) + 2 * columns] = inverse_scales
    change[:, columns, missing_position(0) + 2 * columns] = stats.offsets * inverse_scales
    change[:, len(columns) + levels, first_level + levels] = 1
    label = change[:, 0].copy()
    change[:, 0] = np.eye(1, sums.shape[1])  # the intercept takes the label's row

    half_changed = change @ sums
    matrix = half_changed @ change.mT
    penalised = np.arange(1, matrix.shape[1])
    matrix[:, penalised, penalised] += l2_reg * rows
    solution = np.linalg.solve(matrix, half_changed @ label[:, :, None])
    residuals = label - (solution.mT @ change)[:, 0]
    weights: Floats = solution[:, :, 0].astype(np.float64)
    weights[:, : len(columns)] *= inverse_scales
    return _StackSolution(stats, weights, residuals)

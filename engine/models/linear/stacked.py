"""The ridge regressions of many small groups at once. One at a time, overheads would dominate."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.covariance.moments import MISSING, VALUES
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.join.monomials.grouped import GroupedMoments
from joinfit.engine.models.linear.design import Formula
from joinfit.engine.models.linear.fitting import Line
from joinfit.planner.features.roles import Features

LEAST_PENALTY = 1e-6  # with less, a system needs more care than one factorisation

_MOST_LEVELS = 200
_BATCH = 1 << 17  # entries of Σ


def fit_stacked(
    grouped: GroupedMoments,
    l2_reg: float,
    training: Collection[int],
    final: Collection[int],
    tested: Collection[int],
    check_cancelled: Callable[[], None],
) -> Iterator[tuple[int, Line, float]]:
    """With an intercept and standardised numbers, for each small group that has training rows.

    That is its place, its model of the `final` parts, and its squared error on those `tested`.
    """
    features = replace(grouped.features, groups=())
    slots = len(features.numbers)
    head, sizes = value_position(slots), grouped.level_counts
    small = np.flatnonzero((sizes <= _MOST_LEVELS) & grouped.has_rows(training))
    small = small[sizes[small].argsort(kind="stable")]
    step = _BATCH // (head + int(sizes[small].max(initial=0))) ** 2 + 1
    for start in range(0, len(small), step):
        check_cancelled()
        groups = small[start : start + step]
        folds, shifts = grouped.stacked(groups), grouped.shifts[groups]
        sums = folds[list(training)].sum(axis=0)
        spread, weights, residual = _solve(features, sums, shifts, l2_reg)
        errors = np.einsum("gi,pgij,gj->g", residual, folds[list(tested)], residual).clip(0)
        if {*final} != {*training}:
            sums = folds[list(final)].sum(axis=0)
            spread, weights, residual = _solve(features, sums, shifts, l2_reg)
        slopes = weights[:, :slots].copy()
        means = spread.offsets + shifts.astype(np.longdouble)
        intercepts = (weights[:, 0] + means[:, 0] - (slopes * means)[:, 1:].sum(axis=1)).tolist()
        slopes[:, 0] = 0
        for i, group in enumerate(groups.tolist()):
            own, seen = weights[i, slots:], sums[i, CONSTANT, head:] > 0
            levels, level_weights, at = [], [], 0
            for names in grouped.levels_of(group):
                span = slice(at, at := at + len(names))
                levels.append(list(compress(names, seen[span].tolist())))
                level_weights.append(own[span][seen[span]])
            formula = Formula(float(intercepts[i]), slopes[i], spread.means[i], own[:at])
            yield group, Line(features, formula, levels, level_weights, None), float(errors[i])


def _solve(
    features: Features, sums: Floats, shifts: Floats, l2_reg: float
) -> tuple[ColumnStats, Floats, Floats]:
    """The weights, with the centred intercept in the label's slot; and the residual over h."""
    count, slots = len(sums), np.arange(shifts.shape[1])
    head = value_position(len(slots))
    rows, firsts = sums[:, :1, CONSTANT], sums[:, CONSTANT, :head]
    squares = sums.diagonal(0, 1, 2)[:, :head][:, VALUES]
    present = rows - firsts[:, MISSING]
    spread = ColumnStats.of(features, rows, shifts, present, firsts[:, VALUES], squares)
    scales = np.where(spread.constant, 0, np.where(spread.constant, 1, spread.variances) ** -0.5)
    scales[:, 0] = 1

    levels = np.arange(sums.shape[1] - head)
    change = np.zeros((count, len(slots) + len(levels), sums.shape[1]))
    change[:, slots, CONSTANT] = -spread.offsets * scales
    change[:, slots, value_position(0) + 2 * slots] = scales
    change[:, slots, missing_position(0) + 2 * slots] = spread.offsets * scales
    change[:, len(slots) + levels, head + levels] = 1
    label = change[:, 0].copy()
    change[:, 0] = np.eye(1, sums.shape[1])
    half = change @ sums
    matrix = half @ change.mT
    penalised = np.arange(1, matrix.shape[1])
    matrix[:, penalised, penalised] += l2_reg * rows
    solution = np.linalg.solve(matrix, half @ label[:, :, None])
    residual = label - (solution.mT @ change)[:, 0]
    weights: Floats = solution[:, :, 0].astype(np.float64)
    weights[:, : len(slots)] *= scales
    return spread, weights, residual

"""Turn what the sinks have summed into the `Moments` of the query.

Each join tree of the query, one for each branch of a UNION ALL, has a `CovarianceSink` that summed
its rows. Here the levels get their final codes, and the trees' sums are added together.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.arrays import Ints
from joinfit.engine.join.bad_values import refuse_bad_values
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.covariance.moments import (
    VALUES,
    Moments,
    identity_expansion,
    mean_sample_weight,
)
from joinfit.engine.join.covariance.sink import CovarianceSink
from joinfit.engine.join.covariance.sparse_sums import SparseSums
from joinfit.engine.join.dependencies import Dependency, mark_determined_levels
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.join.folds import NO_LABEL
from joinfit.engine.join.levels import Levels, Renumbering
from joinfit.planner.features.roles import Features


def assemble_moments(sinks: Sequence[CovarianceSink], context: ScanContext) -> Moments:
    """Return the sum of the moments of a query's trees. This empties the sinks."""
    renumberings = _renumber_levels(sinks, context.levels)
    levels = [renumbering.labels for renumbering in renumberings]
    starts = np.cumsum([0, *map(len, levels)])
    level_indices = [
        np.where(renumbering.new_codes >= 0, start + renumbering.new_codes, -1)
        for start, renumbering in zip(starts, renumberings, strict=False)
    ]
    moments = _tree_moments(sinks[0], context.features, levels, level_indices)
    for sink in sinks[1:]:
        moments += _tree_moments(sink, context.features, levels, level_indices)
    moments = moments.with_mean_weight(mean_sample_weight([moments]))
    squares = moments.numbers(moments.folds).diagonal()[VALUES]
    refuse_bad_values(context.features, overflowed_columns=np.flatnonzero(~np.isfinite(squares)))
    return moments


def _renumber_levels(
    sinks: Sequence[CovarianceSink], levels: Sequence[Levels]
) -> list[Renumbering]:
    used = [category.none_used() for category in levels]
    for sink in sinks:
        # A dependency holds only within its own tree.
        used_in_tree = [category.none_used() for category in levels]
        for category, flags in enumerate(used_in_tree):
            for codes in sink.sums.codes_in_use(category):
                flags[codes] = True
        mark_determined_levels(used_in_tree, sink.dependencies)
        used = list(map(np.logical_or, used, used_in_tree))
    return list(map(Levels.renumber, levels, used))


def _tree_moments(
    sink: CovarianceSink,
    features: Features,
    levels: Sequence[Sequence[str | None]],
    level_indices: Sequence[Ints],
) -> Moments:
    """Return one tree's moments, with the sample weights as they were given."""
    columns, starts = len(features.numbers), np.cumsum([0, *map(len, levels)])
    summed_numbers = value_position(sink.columns)
    folds, counts, lost_digits = {}, {}, 0.0
    for fold in sink.sums.folds:
        counts[fold] = _count_rows(sink.sums, fold, features)
        sigma = sink.sums.pop_sigma(fold, summed_numbers, level_indices, int(starts[-1]))
        if sink.product_features is not None:
            sigma, cancelled = sink.product_features.combine_terms(sigma, columns)
            lost_digits = max(lost_digits, cancelled)
        elif features.weight is not None:
            # Drop the weight's column, which only served to count the rows.
            sigma = sigma.with_numbers(np.eye(value_position(columns), summed_numbers))
        folds[fold] = sigma
    return Moments(
        features,
        np.array([sink.shifts.get(column, 0.0) for column in range(columns)], float),
        levels,
        folds,
        counts,
        _count_rows(sink.sums, NO_LABEL, features),
        _expansion(sink.dependencies, level_indices, starts),
        lost_digits,
        moved=np.zeros(columns),
    )


def _count_rows(sums: SparseSums, fold: int, features: Features) -> float:
    """Return how many rows a fold has. With sample weights, that is the weighted sum of 1/w."""
    if features.weight is None:
        return sums.first_moment(fold, CONSTANT)
    column = len(features.numbers)
    bad_weights = sums.first_moment(fold, missing_position(column))  # each weighs 1
    if fold != NO_LABEL:
        refuse_bad_values(features, bad_weights=bool(bad_weights))
    return float(round(sums.first_moment(fold, value_position(column)) + bad_weights))


def _expansion(
    dependencies: Sequence[Dependency], level_indices: Sequence[Ints], starts: Ints
) -> csr_array:
    """Return the (L, L) matrix that maps the summed levels of a row to all its levels.

    It is a product of a step for each dependency, because a later one may determine the
    determinant of an earlier one.
    """
    size = int(starts[-1])
    expansion = identity_expansion(size)
    for dependency in dependencies:
        sources = level_indices[dependency.determinant][dependency.determinant_codes]
        targets = level_indices[dependency.determined][dependency.determined_codes]
        used = (sources >= 0) & (targets >= 0)
        others = np.r_[: starts[dependency.determined], starts[dependency.determined + 1] : size]
        rows, columns = np.append(others, targets[used]), np.append(others, sources[used])
        step = csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
        expansion = csr_array(expansion @ step)
    return expansion

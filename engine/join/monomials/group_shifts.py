"""Sum each group's monomials again from the rows, about shifts of the group's own.

A *group* is the rows with one combination of values of the `group_by` columns. A *shift* is a
typical value that is subtracted from a number before summing. A *factor* is one relation of a join
that is too large to list (see `join/rows/factor.py`).

The first sums of all the groups share one shift for each column. They lose the digits of a number
that varies little within a group, compared with its distance from that shift. The timestamps of
one session, among years of sessions, are an example. This module finds such columns, and sums
again with a value from each group as that group's shift.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.join.column_stats import CONSTANT_VARIANCE, LOST_DIGITS, ColumnStats
from joinfit.engine.join.feature_blocks import missing_position, value_position
from joinfit.engine.join.monomials.assemble import scale_weights, summed_flags
from joinfit.engine.join.monomials.elimination import ChildSummary, eliminate
from joinfit.engine.join.monomials.flat_rows import FlatRows
from joinfit.engine.join.monomials.keyed_sums import (
    OUT,
    DistinctRows,
    KeyName,
    RunningTotal,
    SumsBySubset,
)
from joinfit.engine.join.monomials.partition_by_group import (
    copy_for_partitions,
    flat_columns,
    group_codes,
    one_group_per_row,
)
from joinfit.engine.join.monomials.space import MonomialSpace
from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.engine.join.rows.enumeration import CHUNK_ROWS, make_chunk
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.planner.features.values import INTEGERS
from joinfit.planner.holdout.split import HELD_OUT
from joinfit.planner.tree.node import Node

# Whole numbers that are not all equal have a sum of squares of at least a half about their mean.
# So if rounding cannot hide half of that, a column of them that looks constant is constant.
_HIDDEN_SQUARES = 0.25


def columns_with_cancellation(sums: MonomialSums) -> list[int]:
    """Return the columns whose variance has too few digits in some group where they may vary."""
    all_folds = frozenset(sums.counts)
    cancels = np.zeros(len(sums.shifts), np.bool_)
    for folds in {all_folds, all_folds - {HELD_OUT}}:
        if folds:
            cancels |= _cancellation(sums, folds).any(axis=0)
    return [column for column in np.flatnonzero(cancels).tolist() if column not in sums.fixed]


def _cancellation(sums: MonomialSums, folds: Collection[int]) -> Flags:
    """Return, for each group and column, whether its variance over these folds lost too much."""
    by_group = sums.table[()].within(folds)
    counts = replace(sums.table[()], values=sums.tallies[:, None]).within(folds).values
    weights = by_group.values[:, :1]
    present, totals, squares = sums.marginals(by_group)
    stats = ColumnStats.of(sums.features, weights, sums.shifts, present, totals, squares)
    lost = (stats.variances * weights * 10**LOST_DIGITS < squares) & ~stats.all_null & (counts > 1)
    if sums.features.weight is not None:
        return np.asarray(lost)
    integers = np.array([number.type_name in INTEGERS for number in sums.features.numbers])
    constant = stats.constant & integers & (squares * CONSTANT_VARIANCE < _HIDDEN_SQUARES)
    return np.asarray(lost & ~constant & (present > 1))


def sum_by_group(
    sums: MonomialSums, columns: list[int], space: MonomialSpace, rows: JoinRows
) -> tuple[MonomialSums, Floats]:
    """Return the sums taken again, with no cancellation in these columns, and their shifts.

    The shifts have shape (groups, columns), with the groups in the order of their levels.
    """
    total = RunningTotal(space)
    if rows.sampled:
        shifts = _add_factors(total, space, rows.factorised, sums.shifts, columns)
    else:
        shifts = _add_chunks(total, space, rows)
    table, tallies, mean_weight = scale_weights(total.sums(), rows.features)
    sums = replace(
        sums,
        features=rows.features,
        flags=summed_flags(table, rows.features, {}),
        levels=rows.levels,
        table=table,
        tallies=tallies,
        mean_weight=mean_weight,
        unlabelled=rows.unlabelled,
    )
    return sums, shifts


def _add_chunks(total: RunningTotal, space: MonomialSpace, rows: JoinRows) -> Floats:
    """Sum a join whose rows are all listed, and return each group's shifts."""

    def group_keys(chunk: Chunk) -> list[Ints]:
        codes = _category_codes(chunk)
        return [codes[group] for group in space.groups]

    groups = _union(rows.map(lambda chunk: DistinctRows(group_keys(chunk)), rows.chunks))
    columns = range(len(rows.features.numbers))
    shifts = np.full((len(groups), len(columns)), np.nan)
    for chunk in sorted(rows.chunks, key=lambda chunk: chunk.fold == HELD_OUT):
        space.check_cancelled()
        _fill_shifts(shifts, groups.find(group_keys(chunk)), chunk)
        rows.store.release()
    shifts = np.nan_to_num(shifts)

    def add(chunk: Chunk) -> None:
        row_shifts = shifts.take(groups.find(group_keys(chunk)), axis=0)
        eliminate(space, _flat_rows(chunk, row_shifts, columns), [], total)

    rows.map(add, rows.chunks)
    return np.asarray(shifts)


def _add_factors(
    total: RunningTotal,
    space: MonomialSpace,
    roots: list[Factor],
    common_shifts: Floats,
    columns: list[int],
) -> Floats:
    """Sum a join that is too large to list, and return each group's shifts.

    Only `columns` get shifts of each group's own, because the relations that hold them have to be
    copied for each group.
    """
    roots = [one_group_per_row(root, space) for root in roots]
    keys = [[group_codes(root, space)[group] for group in space.groups] for root in roots]
    groups = _union(list(map(DistinctRows, keys)))
    # A row's partition is twice its group, and 1 more if it is held out.
    partitions: dict[Factor, Ints] = {}
    for i, root in enumerate(roots):
        partition = 2 * groups.find(keys[i]) + (root.entry == HELD_OUT)
        roots[i] = copy_for_partitions(root, partition, columns, space, partitions)

    shifts: Floats = np.tile(common_shifts, (len(groups), 1))
    shifts[:, columns] = np.nan
    for held_out in (False, True):
        for factor, partition in partitions.items():
            for rows, chunk in _chunks(factor, np.flatnonzero(partition % 2 == held_out)):
                _fill_shifts(shifts, partition.take(rows) // 2, chunk)
    shifts = np.nan_to_num(shifts)

    def add(factor: Factor, total: RunningTotal) -> SumsBySubset:
        keyed = {
            ChildSummary(Node([]), child.entries, add(child, RunningTotal(space))): entries
            for child, entries in factor.children
            if not child.single
        }
        # A factor that was not copied has only numbers whose shifts all the groups share.
        group = partitions.get(factor, np.zeros(factor.rows.size, np.int64)) // 2
        for rows, chunk in _chunks(factor, np.arange(factor.rows.size)):
            flat = _flat_rows(chunk, shifts.take(group.take(rows), axis=0), flat_columns(factor))
            flat.keys[OUT] = factor.entry.take(rows)
            for summary, entries in keyed.items():
                flat.keys[summary.node] = entries.take(rows).astype(np.int64)
            eliminate(space, flat, list(keyed), total)
        return total.sums()

    for root in roots:
        add(root, total)
    return shifts


def _chunks(factor: Factor, rows: Ints) -> Iterator[tuple[Ints, Chunk]]:
    """Yield some of a factor's rows, joined to its single children, with NaN for no label."""
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk_rows = rows[start : start + CHUNK_ROWS]
        chunk = make_chunk(factor, {factor: chunk_rows.astype(np.int32)}, fold=0, link_root=False)
        if 0 not in flat_columns(factor):
            chunk = replace(chunk, label=np.full(len(chunk_rows), np.nan))
        yield chunk_rows, chunk


def _union(parts: list[DistinctRows]) -> DistinctRows:
    return DistinctRows(list(np.vstack([part.rows for part in parts]).T.copy()))


def _fill_shifts(shifts: Floats, group: Ints, chunk: Chunk) -> None:
    """Replace each NaN shift by a value that its group has, so that a constant becomes exactly 0.

    Pass the training rows first, as their sums are the ones that a model is fitted to.
    """
    rows = np.flatnonzero(np.isnan(shifts).any(axis=1).take(group))
    numbers = _numbers(chunk, rows, shifts.shape[1])
    for by_group, values in zip(shifts.T, numbers.T, strict=True):
        new = np.isnan(by_group.take(group[rows])) & ~np.isnan(values)
        by_group[group[rows[new]]] = values[new]


def _category_codes(chunk: Chunk) -> dict[KeyName, Ints]:
    return {
        category: (codes if rows is None else codes.take(rows)).astype(np.int64)
        for relation, rows in chunk.rows.reach()
        for category, codes in zip(relation.categories, relation.codes.T, strict=True)
    }


def _numbers(chunk: Chunk, rows: Ints, columns: int) -> Floats:
    """Return the (rows, columns) numbers, with NaN for NULL and for columns not in the chunk."""
    numbers = np.full((len(rows), columns), np.nan)
    numbers[:, 0] = chunk.label.take(rows)
    chunk.rows.gather(rows.astype(np.int32), numbers)
    return numbers


def _flat_rows(chunk: Chunk, shifts: Floats, present_columns: Sequence[int]) -> FlatRows:
    """Return a chunk's rows less their `shifts`, without the variables that are 0 throughout."""
    size, columns = shifts.shape
    values = _numbers(chunk, np.arange(size), columns) - shifts
    missing = np.isnan(values)
    values[missing] = 0
    missing[:, np.setdiff1d(np.arange(columns), present_columns)] = False  # other factors have them
    varied, flagged = np.flatnonzero(values.any(axis=0)), np.flatnonzero(missing.any(axis=0))
    variables = [*map(value_position, varied.tolist()), *map(missing_position, flagged.tolist())]
    parts = [values[:, varied], missing[:, flagged]]
    if chunk.weights is not None:
        variables.append(value_position(columns))
        parts.append(1 / chunk.weights)
    keys = {OUT: np.full(size, chunk.fold), **_category_codes(chunk)}
    data = np.ascontiguousarray(np.column_stack(parts))
    return FlatRows(keys, tuple(variables), data, chunk.weights)

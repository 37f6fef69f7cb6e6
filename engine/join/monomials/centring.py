"""The sums of groups, each about values of its own.

The first sums of all groups share one shift. They lose the digits of a number that varies little
within a group for its distance from that shift, as a session's timestamps do among years of them.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.job import Job
from joinfit.engine.join.column_stats import CONSTANT_VARIANCE, LOST_DIGITS, ColumnStats
from joinfit.engine.join.feature_blocks import missing_position, value_position
from joinfit.engine.join.monomials.elimination import Branch, Table, eliminate
from joinfit.engine.join.monomials.gathering import MonomialSums, weighed
from joinfit.engine.join.monomials.listing import Listing
from joinfit.engine.join.monomials.partition_by_group import by_group, group_codes, parted, slots_of
from joinfit.engine.join.monomials.pieces import OUT, DistinctRows, Key, Total
from joinfit.engine.join.monomials.space import MonomialSpace
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.rows import read
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.listing import CHUNK_ROWS, chunk_of
from joinfit.planner.features.values import INTEGERS
from joinfit.planner.holdout.split import HELD_OUT
from joinfit.planner.tree.node import Node


def blurred(sums: MonomialSums) -> list[int]:
    """The numbers that some group's sums give too few digits of, and that may vary there."""
    slots = np.zeros(len(sums.shifts), np.bool_)
    for folds in {frozenset(sums.counts), frozenset(sums.counts) - {HELD_OUT}} - {frozenset()}:
        slots |= _blurred(sums, folds).any(axis=0)
    return [slot for slot in np.flatnonzero(slots).tolist() if slot not in sums.fixed]


def _blurred(sums: MonomialSums, folds: Collection[int]) -> Flags:
    """By group and slot."""
    whole = sums.table[()]
    piece = whole.within(folds)
    counts = replace(whole, values=sums.tallies[:, None]).within(folds).values
    rows, (present, firsts, squares) = piece.values[:, :1], sums.marginals(piece)
    spread = ColumnStats.of(sums.features, rows, sums.shifts, present, firsts, squares)
    lost = (spread.variances * rows * 10**LOST_DIGITS < squares) & ~spread.all_null & (counts > 1)
    if sums.features.weight is not None:
        return np.asarray(lost)
    # Whole numbers that differ have squares of at least a half about their mean.
    integers = np.array([each.type_name in INTEGERS for each in sums.features.numbers])
    constant = spread.constant & integers & (squares * CONSTANT_VARIANCE < 0.25)
    return np.asarray(lost & ~constant & (present > 1))


def rows_of(job: Job, choose: FeatureChooser) -> JoinRows:
    """Whatever `execution` asked for, as its sums would not do."""
    return read.blocks(replace(job, options=job.options | {"execution": "client"}), choose)


def centred(
    sums: MonomialSums, slots: list[int], ring: MonomialSpace, blocks: JoinRows
) -> tuple[MonomialSums, Floats]:
    """The sums again, exact in these slots; and each group's shifts, with the groups in order."""
    total = Total(ring)
    if blocks.sampled:
        shifts = _add_factors(total, ring, blocks.factorised, sums.shifts, slots)
    else:
        shifts = _add_chunks(total, ring, blocks)
    table, tallies, mean_weight = weighed(total.table(), blocks.features)
    summed, every = table[()].basis.variables, range(len(sums.shifts))
    flags = np.array([flag * (flag in summed) for flag in map(missing_position, every)])
    found = replace(sums, features=blocks.features, levels=blocks.levels, flags=flags)
    found = replace(found, table=table, tallies=tallies, mean_weight=mean_weight)
    return replace(found, unlabelled=blocks.unlabelled), shifts


def _add_chunks(total: Total, ring: MonomialSpace, blocks: JoinRows) -> Floats:
    def keys(chunk: Chunk) -> list[Ints]:
        return list(map(_codes(chunk).__getitem__, ring.groups))

    groups = _merged(blocks.map(lambda chunk: DistinctRows(keys(chunk)), blocks.chunks))
    shifts = np.full((len(groups), len(blocks.features.numbers)), np.nan)
    for chunk in sorted(blocks.chunks, key=lambda chunk: chunk.fold == HELD_OUT):
        ring.check_cancelled()
        _fill(shifts, groups.find(keys(chunk)), chunk)
        blocks.store.release()
    shifts = np.nan_to_num(shifts)

    def add(chunk: Chunk) -> None:
        own = shifts.take(groups.find(keys(chunk)), axis=0)
        eliminate(ring, _listing(chunk, own, slice(None)), [], total)

    blocks.map(add, blocks.chunks)
    return np.asarray(shifts)


def _add_factors(
    total: Total, ring: MonomialSpace, roots: list[Factor], common: Floats, slots: list[int]
) -> Floats:
    roots = [by_group(root, ring) for root in roots]
    keys = [list(map(group_codes(root, ring).__getitem__, ring.groups)) for root in roots]
    groups = _merged(list(map(DistinctRows, keys)))
    cells: dict[Factor, Ints] = {}  # twice a row's group, and 1 more if it is held out
    for i, root in enumerate(roots):
        own = 2 * groups.find(keys[i]) + (root.entry == HELD_OUT)
        roots[i] = parted(root, own, slots, ring, cells)

    shifts: Floats = np.tile(common, (len(groups), 1))
    shifts[:, slots] = np.nan
    for held_out in (0, 1):
        for factor, own in cells.items():
            for rows, chunk in _chunks(factor, np.flatnonzero(own % 2 == held_out)):
                _fill(shifts, own.take(rows) // 2, chunk)
    shifts = np.nan_to_num(shifts)

    def add(factor: Factor, total: Total) -> Table:
        below = [(child, entries) for child, entries in factor.children if not child.single]
        branches = [Branch(Node([]), child.entries, add(child, Total(ring))) for child, _ in below]
        # A factor that was not parted has only numbers whose shifts all groups share.
        group = cells.get(factor, np.zeros(factor.rows.size, np.int64)) // 2
        for rows, chunk in _chunks(factor, np.arange(factor.rows.size)):
            listing = _listing(chunk, shifts.take(group.take(rows), axis=0), slots_of(factor))
            listing.keys[OUT] = factor.entry.take(rows)
            for branch, (_, entries) in zip(branches, below, strict=True):
                listing.keys[branch.node] = entries.take(rows).astype(np.int64)
            eliminate(ring, listing, branches, total)
        return total.table()

    for root in roots:
        add(root, total)
    return shifts


def _chunks(factor: Factor, rows: Ints) -> Iterator[tuple[Ints, Chunk]]:
    """Of its own rows, with their single children's. A label that it lacks is NaN."""
    for start in range(0, len(rows), CHUNK_ROWS):
        own = rows[start : start + CHUNK_ROWS]
        chunk = chunk_of(factor, {factor: own.astype(np.int32)}, 0, False, np.asarray)
        yield own, chunk if 0 in slots_of(factor) else replace(chunk, label=chunk.label + np.nan)


def _merged(cells: list[DistinctRows]) -> DistinctRows:
    return DistinctRows(list(np.vstack([each.rows for each in cells]).T.copy()))


def _fill(shifts: Floats, group: Ints, chunk: Chunk) -> None:
    """With a value that the group has, so that a constant is exactly 0. Ask training rows first."""
    rows = np.flatnonzero(np.isnan(shifts).any(axis=1).take(group))
    for own, values in zip(shifts.T, _numbers(chunk, rows, shifts.shape[1]).T, strict=True):
        new = np.isnan(own.take(group[rows])) & ~np.isnan(values)
        own[group[rows[new]]] = values[new]


def _codes(chunk: Chunk) -> dict[Key, Ints]:
    return {
        category: (codes if rows is None else codes.take(rows)).astype(np.int64)
        for relation, rows in chunk.rows.reach()
        for category, codes in zip(relation.categories, relation.codes.T, strict=True)
    }


def _numbers(chunk: Chunk, rows: Ints, slots: int) -> Floats:
    numbers = np.full((len(rows), slots), np.nan)
    numbers[:, 0] = chunk.label.take(rows)
    chunk.rows.gather(rows.astype(np.int32), numbers)
    return numbers


def _listing(chunk: Chunk, shifts: Floats, held: list[int] | slice) -> Listing:
    """Without the variables that are 0 throughout, as the columns of a group's own are."""
    size, slots = shifts.shape
    values = _numbers(chunk, np.arange(size), slots) - shifts
    missing = np.isnan(values)
    values[missing] = 0
    missing[:, np.delete(np.arange(slots), held)] = False  # other factors have those
    varied, flagged = np.flatnonzero(values.any(axis=0)), np.flatnonzero(missing.any(axis=0))
    variables = [*map(value_position, varied.tolist()), *map(missing_position, flagged.tolist())]
    columns = [values[:, varied], missing[:, flagged]]
    if chunk.weights is not None:
        variables.append(value_position(slots))
        columns.append(1 / chunk.weights)
    keys = {OUT: np.full(size, chunk.fold), **_codes(chunk)}
    data = np.ascontiguousarray(np.column_stack(columns))
    return Listing(keys, tuple(variables), data, chunk.weights)

"""The sums of groups, each about values of its own.

The first sums of all groups share one shift. They lose the digits of a number that varies little
within a group for its distance from that shift, as a session's timestamps do among years of them.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.evaluator.blocks import missing_position, value_position
from joinfit.engine.evaluator.planning import Choice
from joinfit.engine.evaluator.spread import CONSTANT_VARIANCE, LOST_DIGITS, Spread
from joinfit.engine.higher.elimination import eliminate
from joinfit.engine.higher.gathering import Sums, weighed
from joinfit.engine.higher.listing import Listing
from joinfit.engine.higher.pieces import OUT, Cells, Key, Total
from joinfit.engine.higher.ring import Ring
from joinfit.engine.job import Job
from joinfit.engine.normalised import read
from joinfit.engine.normalised.blocks import Blocks
from joinfit.engine.normalised.relation import Chunk
from joinfit.planner.split import HELD_OUT
from joinfit.planner.values import INTEGERS


def blurred(sums: Sums) -> list[int]:
    """The numbers that some group's sums give too few digits of, and that may vary there."""
    slots = np.zeros(len(sums.shifts), np.bool_)
    for parts in {frozenset(sums.counts), frozenset(sums.counts) - {HELD_OUT}} - {frozenset()}:
        slots |= _blurred(sums, parts).any(axis=0)
    return [slot for slot in np.flatnonzero(slots).tolist() if slot not in sums.fixed]


def _blurred(sums: Sums, parts: Collection[int]) -> Flags:
    """By group and slot."""
    whole = sums.table[()]
    piece = whole.within(parts)
    counts = replace(whole, values=sums.tallies[:, None]).within(parts).values
    rows, (present, firsts, squares) = piece.values[:, :1], sums.marginals(piece)
    spread = Spread.of(rows, sums.shifts, present, firsts, squares)
    lost = (spread.variances * rows * 10**LOST_DIGITS < squares) & ~spread.all_null & (counts > 1)
    if sums.features.weight is not None:
        return np.asarray(lost)
    # Whole numbers that differ have squares of at least a half about their mean.
    integers = np.array([each.type_name in INTEGERS for each in sums.features.numbers])
    constant = spread.constant & integers & (squares * CONSTANT_VARIANCE < 0.25)
    return np.asarray(lost & ~constant & (present > 1))


def rows_of(job: Job, choose: Choice) -> Blocks:
    """Whatever `execution` asked for, as its sums would not do."""
    return read.blocks(replace(job, options=job.options | {"execution": "client"}), choose)


def centred(sums: Sums, ring: Ring, blocks: Blocks) -> tuple[Sums, Floats]:
    """The sums again from rows; and each group's shifts, with the groups in order."""
    chunks, slots = blocks.chunks, len(blocks.features.numbers)

    def keys(chunk: Chunk) -> list[Ints]:
        return list(map(_codes(chunk).__getitem__, ring.groups))

    groups = Cells(
        list(np.vstack(blocks.map(lambda chunk: Cells(keys(chunk)).rows, chunks)).T.copy())
    )
    # A value that the group has, so that a constant is exactly 0. Training rows are asked first.
    shifts = np.full((len(groups), slots), np.nan)
    for chunk in sorted(chunks, key=lambda chunk: chunk.part == HELD_OUT):
        ring.pulse()
        group = groups.find(keys(chunk))
        rows = np.flatnonzero(np.isnan(shifts).any(axis=1).take(group))
        for own, values in zip(shifts.T, _numbers(chunk, rows, slots).T, strict=True):
            new = np.isnan(own.take(group[rows])) & ~np.isnan(values)
            own[group[rows[new]]] = values[new]
        blocks.store.release()
    shifts, total = np.nan_to_num(shifts), Total(ring)

    def add(chunk: Chunk) -> None:
        own = shifts.take(groups.find(keys(chunk)), axis=0)
        eliminate(ring, _listing(chunk, own), [], total)

    blocks.map(add, chunks)
    table, tallies = weighed(total.table(), blocks.features)
    summed = table[()].basis.variables
    flags = np.array([flag * (flag in summed) for flag in map(missing_position, range(slots))])
    found = replace(sums, features=blocks.features, levels=blocks.levels, flags=flags)
    return replace(found, table=table, tallies=tallies, unlabelled=blocks.unlabelled), shifts


def _codes(chunk: Chunk) -> dict[Key, Ints]:
    return {
        category: (codes if rows is None else codes.take(rows)).astype(np.int64)
        for relation, rows in chunk.rows.reach()
        for category, codes in zip(relation.categories, relation.codes.T, strict=True)
    }


def _numbers(chunk: Chunk, rows: Ints, slots: int) -> Floats:
    numbers = np.empty((len(rows), slots))
    numbers[:, 0] = chunk.label.take(rows)
    chunk.rows.gather(rows.astype(np.int32), numbers)
    return numbers


def _listing(chunk: Chunk, shifts: Floats) -> Listing:
    """Without the variables that are 0 throughout, as the columns of a group's own are."""
    size, slots = shifts.shape
    values = _numbers(chunk, np.arange(size), slots) - shifts
    missing = np.isnan(values)
    values[missing] = 0
    varied, flagged = np.flatnonzero(values.any(axis=0)), np.flatnonzero(missing.any(axis=0))
    variables = [*map(value_position, varied.tolist()), *map(missing_position, flagged.tolist())]
    columns = [values[:, varied], missing[:, flagged]]
    if chunk.weights is not None:
        variables.append(value_position(slots))
        columns.append(1 / chunk.weights)
    keys = {OUT: np.full(size, chunk.part), **_codes(chunk)}
    data = np.ascontiguousarray(np.column_stack(columns))
    return Listing(keys, tuple(variables), data, chunk.weights)

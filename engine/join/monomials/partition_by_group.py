"""Rewrite a factorised join, so that a row of a relation belongs to just one group.

A number can be shifted by its group's own value only if its row is of one group. In a join that is
too large to list, a row may be joined to rows of many. These functions repeat such rows, once for
each group, and leave the join itself unchanged. `group_shifts.py` uses them.

A *factor* is one relation of the join, whose rows are grouped by join key into *entries* (see
`join/rows/factor.py`). A *partition* is the training rows of one group, or its held-out rows.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.join.monomials.keyed_sums import DistinctRows, expand_runs
from joinfit.engine.join.monomials.space import MonomialSpace
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Codes


def one_group_per_row(factor: Factor, space: MonomialSpace) -> Factor:
    """Return the same join, with each row repeated for each group that the rows below it make."""
    for i in range(len(factor.children)):
        child, entries = factor.children[i]
        categories = {category for below in child.walk() for category in below.rows.categories}
        if child.single or categories.isdisjoint(space.groups):
            continue
        # Split each of the child's entries into one for each group.
        child = one_group_per_row(child, space)
        keys = [child.entry, *group_codes(child, space).values()]
        new_entries = DistinctRows(keys)
        entry = new_entries.find(keys)
        order = np.argsort(entry, kind="stable")
        starts = np.searchsorted(new_entries.rows[:, 0], np.arange(child.entries + 1))
        child = replace(child.take(order), entry=entry.take(order), entries=len(new_entries))
        rows, matched = _expand_checked(factor, starts, entries, space)
        factor = _with_child(factor.take(rows), i, child, matched)
    return factor


def group_codes(factor: Factor, space: MonomialSpace) -> dict[int, Ints]:
    """Return each row's codes in the group columns of its subtree, after `one_group_per_row`."""
    codes = {
        category: column.astype(np.int64)
        for category, column in zip(factor.rows.categories, factor.rows.codes.T, strict=True)
        if category in space.groups
    }
    for child, entries in factor.children:
        for category, column in group_codes(child, space).items():
            codes[category] = column.take(child.starts.take(entries))
    return codes


def copy_for_partitions(
    factor: Factor,
    partition: Ints,
    columns: Collection[int],
    space: MonomialSpace,
    partitions: dict[Factor, Ints],
) -> Factor:
    """Return the same join, with the rows that hold `columns` copied for each partition above them.

    `partition` has the partition of each of the factor's rows. The same is recorded in `partitions`
    for the factor that is returned, and for each copy below it.
    """
    for i, (child, entries) in enumerate(factor.children):
        held = {column for below in child.walk() for column in flat_columns(below)}
        if child.single or held.isdisjoint(columns):
            continue
        keys = [entries.astype(np.int64), partition]
        new_entries = DistinctRows(keys)
        entry, rows = _expand_checked(child, child.starts, new_entries.rows[:, 0], space)
        copied = replace(child.take(rows), entry=entry, entries=len(new_entries))
        copied = copy_for_partitions(copied, new_entries.rows[entry, 1], columns, space, partitions)
        factor = _with_child(factor, i, copied, new_entries.find(keys))
    partitions[factor] = partition
    return factor


def flat_columns(factor: Factor) -> list[int]:
    """Return the columns of a factor and of its single children, the label's among them."""
    columns = [] if factor.label is None else [0]
    columns += factor.rows.number_columns
    for child, _ in factor.children:
        if child.single:
            columns += flat_columns(child)
    return columns


def _expand_checked(
    factor: Factor, starts: Ints, runs: Ints | Codes, space: MonomialSpace
) -> tuple[Ints, Ints]:
    """Call `expand_runs`, if there is room for that many copies of the factor's rows."""
    width = len(factor.rows.number_columns) + len(factor.rows.categories) + len(factor.children) + 2
    space.check_array(float(np.diff(starts).take(runs).sum()) * width)
    return expand_runs(starts, runs.astype(np.int64))


def _with_child(factor: Factor, i: int, child: Factor, entries: Ints) -> Factor:
    children = list(factor.children)
    children[i] = child, entries.astype(np.int32)
    return replace(factor, children=tuple(children))

"""A join that is too large to list, factorised again so that a row is of just one group.

A number can then be shifted by its group's own value before the relations are multiplied.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.join.monomials.pieces import DistinctRows, spans
from joinfit.engine.join.monomials.space import MonomialSpace
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Codes


def by_group(factor: Factor, ring: MonomialSpace) -> Factor:
    """The same join, in which a row is repeated for each group that the rows below it make."""
    for i in range(len(factor.children)):
        child = factor.children[i][0]
        if child.single or not any(
            c in ring.groups for f in child.walk() for c in f.rows.categories
        ):
            continue
        child = by_group(child, ring)
        keys = [child.entry, *group_codes(child, ring).values()]
        cells = DistinctRows(keys)
        entry = cells.find(keys)
        order = np.argsort(entry, kind="stable")
        starts = np.searchsorted(cells.rows[:, 0], np.arange(child.entries + 1))
        child = replace(child.take(order), entry=entry.take(order), entries=len(cells))
        rows, entries = _repeated(factor, starts, factor.children[i][1], ring)
        factor = _with_child(factor.take(rows), i, child, entries)
    return factor


def group_codes(factor: Factor, ring: MonomialSpace) -> dict[int, Ints]:
    """Of each row that `by_group` gives, in the group columns of its subtree."""
    own = zip(factor.rows.categories, factor.rows.codes.T, strict=True)
    codes = {category: each.astype(np.int64) for category, each in own if category in ring.groups}
    for child, entries in factor.children:
        below = group_codes(child, ring)
        codes |= {c: each.take(child.starts.take(entries)) for c, each in below.items()}
    return codes


def parted(
    factor: Factor,
    cells: Ints,
    slots: Collection[int],
    ring: MonomialSpace,
    found: dict[Factor, Ints],
) -> Factor:
    """The same join, in which the rows that hold these slots are copied for each cell above them.

    `cells` are those of the factor's rows. `found` is given those of each new factor's.
    """
    for i, (child, entries) in enumerate(factor.children):
        if child.single or not any(slot in slots for f in child.walk() for slot in slots_of(f)):
            continue
        keys = [entries.astype(np.int64), cells]
        pairs = DistinctRows(keys)
        entry, rows = _repeated(child, child.starts, pairs.rows[:, 0], ring)
        child = replace(child.take(rows), entry=entry, entries=len(pairs))
        child = parted(child, pairs.rows[entry, 1], slots, ring, found)
        factor = _with_child(factor, i, child, pairs.find(keys))
    found[factor] = cells
    return factor


def slots_of(factor: Factor) -> list[int]:
    """Its own and its single children's, the label's among them."""
    below = (slot for child, _ in factor.children if child.single for slot in slots_of(child))
    return [*[0] * (factor.label is not None), *factor.rows.number_columns, *below]


def _repeated(
    factor: Factor, starts: Ints, runs: Ints | Codes, ring: MonomialSpace
) -> tuple[Ints, Ints]:
    width = len(factor.rows.number_columns) + len(factor.rows.categories) + len(factor.children) + 2
    ring.check(float(np.diff(starts).take(runs).sum()) * width / 3)
    return spans(starts, runs.astype(np.int64))


def _with_child(factor: Factor, i: int, child: Factor, entries: Ints) -> Factor:
    children = list(factor.children)
    children[i] = child, entries.astype(np.int32)
    return replace(factor, children=tuple(children))

"""Sum the monomials over a node's join with its subtree, by variable elimination.

Let m(r) be the vector of all monomials in the variables of a row r. The monomials of a joined row
are the products of those of its parts, m(r) ⊗ m(s), cut off at the highest degree. Products
distribute over sums, so for a node with children 1 and 2, whose keys are k₁ and k₂,

    Σ m(r) ⊗ m(s₁) ⊗ m(s₂)  =  Σ over k₂ of ( Σ over k₁ of T[k₁, k₂] ⊗ M₁[k₁] ) ⊗ M₂[k₂]

Here T[k₁, k₂] is the sum of m(r) over the node's rows with those keys, of shape (groups,
monomials). Mᵢ[k] is the sum over child i's subtree for key k, of shape (entries, its monomials).
Each step multiplies in one child, and then groups by the keys that remain. So the rows get fewer as
they get wider, and the widest child, which comes last, meets the fewest.

All this is done for each subset of the categories, with those categories as extra keys. Each takes
one from the degree that is left for the numbers. A `table` maps each subset to its sums.

A *variable* is a number's value or its NULL flag. A child's *entries* are its distinct pairs of
join key and split mask (see `join/messages.py`).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.monomials._kernels import list_powers, sort_by
from joinfit.engine.join.monomials.arithmetic import LazyRows, sum_powers, sum_products
from joinfit.engine.join.monomials.basis import Basis
from joinfit.engine.join.monomials.flat_rows import FlatRows
from joinfit.engine.join.monomials.keyed_sums import (
    OUT,
    KeyedSums,
    KeyName,
    RowGroups,
    RunningTotal,
    SumsBySubset,
    expand_runs,
)
from joinfit.engine.join.monomials.space import MonomialSpace, Subset
from joinfit.planner.tree.node import Node

_SLICE_VALUES = 1 << 23  # sums that one step may leave for the next
_SLICES_IN_MEMORY_LIMIT = 256  # nor may they be more than memory_limit over this many
# Rows are first grouped by all their categories, if that makes them this many times fewer. With a
# vast number of monomials, BLAS needs much larger groups than that.
_SHRINKING = 2
_VAST, _VAST_SHRINKING = 100_000, 1000
_FINEST_COPIES = 4  # of those finest sums that there must be room for
_CHECK_EVERY = 64  # subsets, once there are so many that checking the size after each is slow


@dataclass(frozen=True, eq=False)
class ChildSummary:
    """What a child's subtree contributes for each entry of its message.

    If each entry is one row of the subtree's join, `content` is those rows, and their monomials
    are computed when they are needed. Otherwise it is their sums, with the entry as the key OUT.
    """

    node: Node
    entries: int
    content: FlatRows | SumsBySubset

    @cached_property
    def variables(self) -> tuple[int, ...]:
        """The variables of the subtree."""
        if isinstance(self.content, FlatRows):
            return self.content.variables
        return self.content[()].basis.variables if self.content else ()

    @cached_property
    def levels(self) -> dict[int, float]:
        """How many levels each of the subtree's categories and groups has."""
        parts = [self.content] if isinstance(self.content, FlatRows) else self.content.values()
        codes = {c: keys for part in parts for c, keys in part.keys.items() if isinstance(c, int)}
        return {c: float(np.count_nonzero(np.bincount(keys))) for c, keys in codes.items()}


class _ChildPart(NamedTuple):
    """The part of a child's summary for one subset of its categories."""

    subset: Subset
    keys: dict[KeyName, Ints]  # of its categories and groups
    basis: Basis
    content: FlatRows | Floats  # rows, or their sums
    # The rows sorted by entry, and where each entry starts. None if row e is entry e.
    by_entry: tuple[Ints, Ints] | None


@np.errstate(over="ignore", invalid="ignore")  # sums that overflow are refused at the end
def eliminate(
    space: MonomialSpace, rows: FlatRows, children: Sequence[ChildSummary], total: RunningTotal
) -> None:
    """Add to `total` the sums over the rows' join with some children, whose entries are keys."""
    for some_rows in _slices(space, rows, children):
        table = _sum_rows(space, some_rows)
        for child in children:
            table = _multiply(space, table, child)
        total.add(table)


def _slices(
    space: MonomialSpace, rows: FlatRows, children: Sequence[ChildSummary]
) -> Iterator[FlatRows]:
    """Divide the rows by their keys, so that the input of the last step fits in memory."""
    variables = list(rows.variables)
    if rows.sums is not None:
        variables += rows.sums[0].variables
    variables += [variable for child in children[:-1] for variable in child.variables]
    width = space.widths(variables)[-1]
    limit = min(_SLICE_VALUES, space.memory_limit // _SLICES_IN_MEMORY_LIMIT)
    if children and rows.size * width > limit:
        groups = RowGroups({c.node: rows.keys[c.node] for c in reversed(children)}, rows.size)
        count = min(ceil(groups.count * width / limit), groups.count)
        if count > 1:
            order, starts = sort_by(groups.numbers * count // groups.count, count)
            yield from map(rows.take, np.split(order, starts[1:-1]))
            return
    if rows.size:
        yield rows


def _sum_rows(space: MonomialSpace, rows: FlatRows) -> SumsBySubset:
    """Return T, the sums of the rows' own monomials."""
    powers, subsets = space.powers(rows.variables), list(space.subsets(rows.coded))
    common_keys = [name for name in rows.keys if not isinstance(name, int) or name in space.groups]
    finest = _sum_by_all_keys(space, rows, required=len(subsets) == 1)
    if finest is not None and len(subsets) == 1:
        return {(): finest}
    table: SumsBySubset = {}
    for subset in subsets:
        names, degree = [*common_keys, *subset], space.degree - len(subset)
        if finest is None:
            groups = RowGroups({name: rows.keys[name] for name in names}, rows.size)
            values = sum_powers(space, powers, degree, rows.data, rows.weights, groups)
            table[subset] = KeyedSums(groups.keys, powers, values)
        else:
            table[subset] = finest.by(names, finest.basis.ends[degree])
        _check_size(space, table)
    return table


def _sum_by_all_keys(space: MonomialSpace, rows: FlatRows, required: bool) -> KeyedSums | None:
    """Return the sums by all the categories at once, if it pays to roll subsets up from them."""
    powers, groups = space.powers(rows.variables), RowGroups(rows.keys, rows.size)
    if rows.sums is not None:
        summed_basis, sums = rows.sums
        basis, identity = space.product(summed_basis, powers), np.arange(rows.size)
        flags = _monomials_of_rows(space, rows, space.degree)
        values = sum_products(space, basis.tiles[-1], sums, flags, (identity, identity), groups)
        return KeyedSums(groups.keys, basis, values)
    width = powers.ends[-1]
    shrinks = groups.count * (_SHRINKING if width < _VAST else _VAST_SHRINKING) <= rows.size
    if required or (shrinks and space.has_room(_FINEST_COPIES * groups.count * width)):
        values = sum_powers(space, powers, space.degree, rows.data, rows.weights, groups)
        return KeyedSums(groups.keys, powers, values)
    return None


def _multiply(space: MonomialSpace, table: SumsBySubset, child: ChildSummary) -> SumsBySubset:
    """Return the sums of table ⊗ child, grouped by every key but the child's."""
    result: SumsBySubset = {}
    for part in _parts(space, child):
        for subset, left in table.items():
            categories = tuple(sorted(subset + part.subset))
            if len(categories) > space.max_categories:
                continue
            degree = space.degree - len(categories)
            if isinstance(part.content, FlatRows):
                right = _monomials_of_rows(space, part.content, degree)
            else:
                right = _first_monomials(part.content, part.basis.ends[degree])
            pairs = left_rows, right_rows = _matching_rows(space, left, child.node, part)
            keys = {n: key.take(left_rows) for n, key in left.keys.items() if n is not child.node}
            keys |= {name: key.take(right_rows) for name, key in part.keys.items()}
            groups = RowGroups(keys, len(left_rows))
            basis = space.product(left.basis, part.basis)
            values = sum_products(space, basis.tiles[degree], left.values, right, pairs, groups)
            result[categories] = KeyedSums(groups.keys, basis, values)
            _check_size(space, result)
    return result


def _parts(space: MonomialSpace, child: ChildSummary) -> Iterator[_ChildPart]:
    content = child.content
    if isinstance(content, Mapping):
        for subset, sums in content.items():
            keys = dict(sums.keys)
            by_entry = sort_by(keys.pop(OUT), child.entries)
            yield _ChildPart(subset, keys, sums.basis, sums.values, by_entry)
        return
    for subset in space.subsets(content.coded):
        keys = {c: codes for c, codes in content.keys.items() if c in subset or c in space.groups}
        yield _ChildPart(subset, keys, space.powers(content.variables), content, None)


def _matching_rows(
    space: MonomialSpace, left: KeyedSums, child: Node, part: _ChildPart
) -> tuple[Ints, Ints]:
    """Return the indices of each pair of a row of `left` and a row of its entry in the child."""
    entries = left.keys[child]
    if part.by_entry is None:
        return np.arange(len(entries)), entries
    order, starts = part.by_entry
    pairs = int(np.diff(starts).take(entries).sum())
    space.check_array(pairs * (len(left.keys) + len(part.keys) + 2))
    left_rows, sorted_rows = expand_runs(starts, entries)
    return left_rows, order.take(sorted_rows)


def _monomials_of_rows(space: MonomialSpace, rows: FlatRows, degree: int) -> LazyRows:
    parents, factors = space.powers(rows.variables).steps(degree)
    return LazyRows(
        rows.size, len(parents), lambda some: list_powers(rows.data, some, None, parents, factors)
    )


def _first_monomials(sums: Floats, width: int) -> LazyRows:
    return LazyRows(len(sums), width, lambda some: np.ascontiguousarray(sums[some, :width]))


def _check_size(space: MonomialSpace, table: SumsBySubset) -> None:
    if len(table) < _CHECK_EVERY or len(table) % _CHECK_EVERY == 0:
        space.check(sum(sums.values.size + sums.size * len(sums.keys) for sums in table.values()))

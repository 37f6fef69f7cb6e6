"""Summing a node's rows: their own monomials first, then times each child's, one at a time.

After each step the rows are grouped again by the keys that remain, so the widest child, which
comes last, meets the fewest rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.monomials._kernels import list_powers, sort_by
from joinfit.engine.join.monomials.arithmetic import Operand, sum_powers, sum_products
from joinfit.engine.join.monomials.basis import Basis
from joinfit.engine.join.monomials.listing import Listing
from joinfit.engine.join.monomials.pieces import OUT, Grouping, Key, KeyedSums, Total, spans
from joinfit.engine.join.monomials.space import MonomialSpace, Subset
from joinfit.planner.tree.node import Node

Table = dict[Subset, KeyedSums]

_SLICE = 1 << 23  # sums that one step may leave for the next
_SHRINKING = 2  # rows are first grouped by all their categories, if that leaves this few of them
_VAST, _VAST_SHRINKING = 100_000, 1000  # with so many monomials, BLAS needs larger groups


@dataclass(frozen=True, eq=False)
class Branch:
    """A child's subtree: for each entry of its message, one row of features or else their sums."""

    node: Node
    entries: int
    content: Listing | Table

    @cached_property
    def variables(self) -> tuple[int, ...]:
        if isinstance(self.content, Listing):
            return self.content.variables
        return self.content[()].basis.variables if self.content else ()

    @cached_property
    def levels(self) -> dict[int, float]:
        """How many each of its categories and groups has."""
        own = [self.content] if isinstance(self.content, Listing) else self.content.values()
        keys = {c: codes for each in own for c, codes in each.keys.items() if isinstance(c, int)}
        return {c: float(np.count_nonzero(np.bincount(codes))) for c, codes in keys.items()}


@np.errstate(over="ignore", invalid="ignore")  # sums that overflow are refused at the end
def eliminate(ring: MonomialSpace, rows: Listing, branches: Sequence[Branch], total: Total) -> None:
    """Add to `total` the sums of the rows' join with the branches, whose entries they hold."""
    for own in _slices(ring, rows, branches):
        table = _own_table(ring, own)
        for branch in branches:
            table = _times(ring, table, branch)
        total.add(table)


def _slices(ring: MonomialSpace, rows: Listing, branches: Sequence[Branch]) -> Iterator[Listing]:
    """Runs of keys that are few enough for the steps before the last."""
    summed = () if rows.sums is None else rows.sums[0].variables
    early = [v for branch in branches[:-1] for v in branch.variables]
    width = ring.widths([*rows.variables, *summed, *early])[-1]
    most = min(_SLICE, ring.memory_limit // 256)
    if branches and rows.size * width > most:
        groups = Grouping({b.node: rows.keys[b.node] for b in reversed(branches)}, rows.size)
        if (count := min(ceil(groups.count * width / most), groups.count)) > 1:
            order, starts = sort_by(groups.numbers * count // groups.count, count)
            yield from map(rows.take, np.split(order, starts[1:-1]))
            return
    if rows.size:
        yield rows


def _own_table(ring: MonomialSpace, rows: Listing) -> Table:
    powers, subsets = ring.powers(rows.variables), list(ring.subsets(rows.coded))
    always = [name for name in rows.keys if not isinstance(name, int) or name in ring.groups]
    finest = _finest(ring, rows, forced=len(subsets) == 1)
    if finest is not None and len(subsets) == 1:
        return {(): finest}
    table: Table = {}
    for subset in subsets:
        names, degree = [*always, *subset], ring.degree - len(subset)
        if finest is None:
            groups = Grouping({name: rows.keys[name] for name in names}, rows.size)
            sums = sum_powers(ring, powers, degree, rows.data, rows.weights, groups)
            _put(ring, table, subset, KeyedSums(groups.keys, powers, sums))
        else:
            _put(ring, table, subset, finest.by(names, finest.basis.ends[degree]))
    return table


def _finest(ring: MonomialSpace, rows: Listing, forced: bool) -> KeyedSums | None:
    """The sums by all the categories at once, if it pays to add up each subset's from them."""
    powers, groups = ring.powers(rows.variables), Grouping(rows.keys, rows.size)
    if rows.sums is not None:
        product, each = ring.product(rows.sums[0], powers), np.arange(rows.size)
        flags = _listed(ring, rows, ring.degree)
        sums = sum_products(ring, product.tiles[-1], rows.sums[1], flags, (each, each), groups)
        return KeyedSums(groups.keys, product, sums)
    few = groups.count * (_SHRINKING if powers.ends[-1] < _VAST else _VAST_SHRINKING) <= rows.size
    if forced or (few and ring.has_room(4 * groups.count * powers.ends[-1])):
        sums = sum_powers(ring, powers, ring.degree, rows.data, rows.weights, groups)
        return KeyedSums(groups.keys, powers, sums)
    return None


def _times(ring: MonomialSpace, table: Table, branch: Branch) -> Table:
    result: Table = {}
    for others, keys, basis, sums in _pieces(ring, branch):
        matching = None if sums is None else sort_by(keys.pop(OUT), branch.entries)
        for own, piece in table.items():
            if len(own) + len(others) > ring.widest:
                continue
            degree = ring.degree - len(own) - len(others)
            if isinstance(branch.content, Listing):
                right = _listed(ring, branch.content, degree)
            else:
                assert sums is not None
                right = _cut(sums, basis.ends[degree])
            pairs = _pairs(ring, piece.keys[branch.node], matching, len(piece.keys) + len(keys))
            joined = {n: c.take(pairs[0]) for n, c in piece.keys.items() if n is not branch.node}
            joined |= {name: column.take(pairs[1]) for name, column in keys.items()}
            groups = Grouping(joined, len(pairs[0]))
            product = ring.product(piece.basis, basis)
            values = sum_products(ring, product.tiles[degree], piece.values, right, pairs, groups)
            _put(ring, result, tuple(sorted(own + others)), KeyedSums(groups.keys, product, values))
    return result


def _pieces(
    ring: MonomialSpace, branch: Branch
) -> Iterator[tuple[Subset, dict[Key, Ints], Basis, Floats | None]]:
    """For each subset of a branch's categories: keys, and sums unless it lists its rows."""
    content = branch.content
    if isinstance(content, Mapping):
        for subset, piece in content.items():
            yield subset, dict(piece.keys), piece.basis, piece.values
        return
    for subset in ring.subsets(content.coded):
        keys = {c: codes for c, codes in content.keys.items() if c in subset or c in ring.groups}
        yield subset, keys, ring.powers(content.variables), None


def _pairs(
    ring: MonomialSpace, entries: Ints, matching: tuple[Ints, Ints] | None, keys: int
) -> tuple[Ints, Ints]:
    """Each row with each row of its entry. With no `matching`, an entry is a row."""
    if matching is None:
        return np.arange(len(entries)), entries
    order, starts = matching
    ring.check(int(np.diff(starts).take(entries).sum()) * (keys + 2) / 3)
    left, right = spans(starts, entries)
    return left, order.take(right)


def _listed(ring: MonomialSpace, rows: Listing, degree: int) -> Operand:
    steps = ring.powers(rows.variables).steps(degree)
    return Operand(rows.size, len(steps[0]), lambda own: list_powers(rows.data, own, None, *steps))


def _cut(sums: Floats, width: int) -> Operand:
    return Operand(len(sums), width, lambda own: np.ascontiguousarray(sums[own, :width]))


def _put(ring: MonomialSpace, table: Table, subset: Subset, piece: KeyedSums) -> None:
    table[subset] = piece
    if len(table) < 64 or len(table) % 64 == 0:
        ring.check(sum(each.values.size + each.size * len(each.keys) for each in table.values()))

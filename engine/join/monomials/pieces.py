"""Tables of sums. Categories are never expanded: they are keys, with a piece for each subset."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import scatter_rows
from joinfit.engine.join.keys import KeyIndex
from joinfit.engine.join.monomials.basis import Basis, Codes
from joinfit.engine.join.monomials.space import MonomialSpace, Subset
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Values

# A category or group by its number, a child whose entries are yet to be multiplied in, or OUT.
Key = int | Node | Literal["out"]
OUT: Key = "out"  # the entry of a node's own message; at the root, the part


class Grouping:
    """Some rows, numbered by their distinct keys."""

    def __init__(self, keys: Mapping[Key, Ints], rows: int) -> None:
        index = KeyIndex(list(map(Values, keys.values())), rows)
        self.numbers, self.count = index.numbers, index.count
        self._keys = keys

    @cached_property
    def keys(self) -> dict[Key, Ints]:
        """Of each group."""
        example = np.empty(self.count, np.int64)
        example[self.numbers] = np.arange(len(self.numbers))
        return {name: column.take(example) for name, column in self._keys.items()}


class DistinctRows:
    """The distinct rows of some columns, in order."""

    def __init__(self, columns: Sequence[Ints]) -> None:
        self._index = KeyIndex(list(map(Values, columns)), len(columns[0]))
        rows = np.empty((self._index.count, len(columns)), np.int64)
        rows[self._index.numbers] = np.column_stack(columns)
        order = np.lexsort(rows.T[::-1])
        self.rows: Ints = rows[order]
        self._places = np.argsort(order)

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, columns: Sequence[Ints]) -> Ints:
        """The places of some rows, all of which are here."""
        return self._places.take(self._index.find(list(map(Values, columns)), len(columns[0])))


@dataclass(frozen=True)
class KeyedSums:
    """For each of some keys, the sums of the first monomials of a basis."""

    keys: dict[Key, Ints]
    basis: Basis
    values: Floats

    @property
    def size(self) -> int:
        return len(self.values)

    def take(self, rows: Ints) -> "KeyedSums":
        keys = {name: column.take(rows) for name, column in self.keys.items()}
        return KeyedSums(keys, self.basis, self.values.take(rows, axis=0))

    def by(self, names: Iterable[Key], width: int | None = None) -> "KeyedSums":
        """Added up by some of its keys, and cut to `width` monomials."""
        groups = Grouping({name: self.keys[name] for name in names}, self.size)
        values = np.zeros((groups.count, width or self.values.shape[1]))
        scatter_rows(values, groups.numbers, None, self.values, None)
        return KeyedSums(groups.keys, self.basis, values)

    def within(self, folds: Collection[int]) -> "KeyedSums":
        """Added up over some parts."""
        own = self.take(np.flatnonzero(np.isin(self.keys[OUT], list(folds))))
        return own.by(name for name in self.keys if name != OUT)

    def columns(self, codes: Codes) -> Floats:
        """The sums of some monomials, after an axis for the rows. One that it lacks is 0."""
        places = self.basis.find(codes)
        held = (places >= 0) & (places < self.values.shape[1])
        found: Floats = self.values.take(places * held, axis=1)
        found[:, ~held] = 0
        return found


def spans(starts: Ints, runs: Ints) -> tuple[Ints, Ints]:
    """The rows of some of the runs that begin at `starts`, each beside its place in `runs`."""
    lengths = starts.take(runs + 1) - starts.take(runs)
    places = np.repeat(np.arange(len(runs)), lengths)
    firsts = starts.take(runs) - (np.cumsum(lengths) - lengths)
    return places, firsts.take(places) + np.arange(len(places))


def merged(pieces: Sequence[KeyedSums]) -> KeyedSums:
    """The sum of pieces that have one basis."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    keys = {name: np.concatenate([piece.keys[name] for piece in pieces]) for name in first.keys}
    groups = Grouping(keys, sum(piece.size for piece in pieces))
    values, start = np.zeros((groups.count, first.values.shape[1])), 0
    for piece in pieces:
        scatter_rows(values, groups.numbers[start : start + piece.size], None, piece.values, None)
        start += piece.size
    return KeyedSums(groups.keys, first.basis, values)


class Total:
    """A sum of tables, whose bases may differ. Any thread may add to it."""

    def __init__(self, ring: MonomialSpace) -> None:
        self._ring = ring
        self._pieces: dict[tuple[Subset, Basis], list[KeyedSums]] = defaultdict(list)
        self._lock = threading.Lock()

    def add(self, table: Mapping[Subset, KeyedSums]) -> None:
        with self._lock:
            for subset, piece in table.items():
                own = self._pieces[subset, piece.basis]
                own.append(piece)
                if sum(each.size for each in own[1:]) >= own[0].size:
                    own[:] = [merged(own)]
            # Merging sorts the keys, which takes several times the memory of a value for each.
            firsts = [own[0] for own in self._pieces.values()]
            self._ring.check(sum(p.values.size + 2 * p.size * len(p.keys) for p in firsts))

    def table(self) -> dict[Subset, KeyedSums]:
        """The sum, in one basis."""
        bases = {basis for _, basis in self._pieces}
        variables = {variable for basis in bases for variable in basis.variables}
        basis = bases.pop() if len(bases) == 1 else self._ring.powers(tuple(sorted(variables)))
        table = defaultdict(list)
        for (subset, own), pieces in self._pieces.items():
            piece = merged(pieces)
            if own is not basis:
                codes = basis.codes[: basis.ends[self._ring.degree - len(subset)]]
                self._ring.check(piece.size * len(codes))
                piece = replace(piece, basis=basis, values=piece.columns(codes))
            table[subset].append(piece)
        return {subset: merged(pieces) for subset, pieces in table.items()}

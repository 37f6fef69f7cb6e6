"""Hold sums of monomials that are grouped by integer keys, and regroup and add them."""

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
from joinfit.engine.join.monomials.basis import Basis, MonomialCodes
from joinfit.engine.join.monomials.space import MonomialSpace, Subset
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Values

# What a column of keys holds: the codes of a category or group, which is named by its index; the
# entries of a child that is yet to be multiplied in, which is named by its node; or OUT.
KeyName = int | Node | Literal["out"]
# The key that is left once a node is summed. At the root it is the fold. At any other node it is
# the entry of the node's message, which stands for a join key (see `join/messages.py`).
OUT: KeyName = "out"


class RowGroups:
    """Groups some rows by their keys. `numbers` has each row's group, from 0 to `count` - 1."""

    def __init__(self, keys: Mapping[KeyName, Ints], rows: int) -> None:
        index = KeyIndex(list(map(Values, keys.values())), rows)
        self.numbers, self.count = index.numbers, index.count
        self._row_keys = keys

    @cached_property
    def keys(self) -> dict[KeyName, Ints]:
        """The keys of each group."""
        row_of_group = np.empty(self.count, np.int64)
        row_of_group[self.numbers] = np.arange(len(self.numbers))
        return {name: column.take(row_of_group) for name, column in self._row_keys.items()}


class DistinctRows:
    """The distinct rows of some integer columns, sorted, in `rows` of shape (count, columns)."""

    def __init__(self, columns: Sequence[Ints]) -> None:
        self._index = KeyIndex(list(map(Values, columns)), len(columns[0]))
        rows = np.empty((self._index.count, len(columns)), np.int64)
        rows[self._index.numbers] = np.column_stack(columns)
        order = np.lexsort(rows.T[::-1])
        self.rows: Ints = rows[order]
        self._ranks = np.argsort(order)

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, columns: Sequence[Ints]) -> Ints:
        """Return the index in `rows` of each of some rows, all of which must be there."""
        return self._ranks.take(self._index.find(list(map(Values, columns)), len(columns[0])))


@dataclass(frozen=True)
class KeyedSums:
    """The result of a GROUP BY whose aggregates are the sums of the first monomials of a basis."""

    keys: dict[KeyName, Ints]  # each of shape (size,)
    basis: Basis
    values: Floats  # (size, monomials)

    @property
    def size(self) -> int:
        """How many rows of sums there are."""
        return len(self.values)

    def take(self, rows: Ints) -> "KeyedSums":
        """Return the rows with these indices."""
        keys = {name: column.take(rows) for name, column in self.keys.items()}
        return KeyedSums(keys, self.basis, self.values.take(rows, axis=0))

    def by(self, names: Iterable[KeyName], width: int | None = None) -> "KeyedSums":
        """Return the sums grouped by only some of the keys, and cut to `width` monomials."""
        groups = RowGroups({name: self.keys[name] for name in names}, self.size)
        values = np.zeros((groups.count, width or self.values.shape[1]))
        scatter_rows(values, groups.numbers, None, self.values, None)
        return KeyedSums(groups.keys, self.basis, values)

    def within(self, folds: Collection[int]) -> "KeyedSums":
        """Return the sums over some folds together, grouped by the other keys."""
        in_folds = self.take(np.flatnonzero(np.isin(self.keys[OUT], list(folds))))
        return in_folds.by(name for name in self.keys if name != OUT)

    def columns(self, codes: MonomialCodes) -> Floats:
        """Return the sums of some monomials, of shape (size, *codes.shape). An absent one is 0."""
        indices = self.basis.find(codes)
        present = (indices >= 0) & (indices < self.values.shape[1])
        found: Floats = self.values.take(np.where(present, indices, 0), axis=1)
        found[:, ~present] = 0
        return found


# For each subset of the categories, the sums that are grouped by it.
SumsBySubset = dict[Subset, KeyedSums]


class RunningTotal:
    """Adds up sums by subset, which may have different bases. Any thread may add to it."""

    def __init__(self, space: MonomialSpace) -> None:
        self._space = space
        self._parts: dict[tuple[Subset, Basis], list[KeyedSums]] = defaultdict(list)
        self._lock = threading.Lock()

    def add(self, table: SumsBySubset) -> None:
        """Add some sums, and raise if the total no longer fits in memory."""
        with self._lock:
            for subset, sums in table.items():
                parts = self._parts[subset, sums.basis]
                parts.append(sums)
                # Waiting until the rows have doubled keeps the total cost of merging linear.
                if sum(part.size for part in parts[1:]) >= parts[0].size:
                    parts[:] = [_merge(parts)]
            # Merging sorts the keys, which takes several times the memory of a value for each.
            merged = [parts[0] for parts in self._parts.values()]
            self._space.check(sum(s.values.size + 2 * s.size * len(s.keys) for s in merged))

    def sums(self) -> SumsBySubset:
        """Return the total, with one basis for all the subsets."""
        bases = {basis for _, basis in self._parts}
        variables = {variable for basis in bases for variable in basis.variables}
        common = bases.pop() if len(bases) == 1 else self._space.powers(tuple(sorted(variables)))
        table = defaultdict(list)
        for (subset, basis), parts in self._parts.items():
            sums = _merge(parts)
            if basis is not common:
                codes = common.codes[: common.ends[self._space.degree - len(subset)]]
                self._space.check(sums.size * len(codes))
                sums = replace(sums, basis=common, values=sums.columns(codes))
            table[subset].append(sums)
        return {subset: _merge(parts) for subset, parts in table.items()}


def expand_runs(starts: Ints, runs: Ints) -> tuple[Ints, Ints]:
    """List the rows of some runs, where run k has the rows from `starts[k]` to `starts[k + 1]`.

    Return two arrays: the index in `runs` that each listed row came from, and the row.
    """
    lengths = starts.take(runs + 1) - starts.take(runs)
    sources = np.repeat(np.arange(len(runs)), lengths)
    offsets = starts.take(runs) - (np.cumsum(lengths) - lengths)
    return sources, offsets.take(sources) + np.arange(len(sources))


def _merge(parts: Sequence[KeyedSums]) -> KeyedSums:
    """Add up sums that have the same basis and the same names of keys."""
    first = parts[0]
    if len(parts) == 1:
        return first
    keys = {name: np.concatenate([part.keys[name] for part in parts]) for name in first.keys}
    groups = RowGroups(keys, sum(part.size for part in parts))
    values, start = np.zeros((groups.count, first.values.shape[1])), 0
    for part in parts:
        scatter_rows(values, groups.numbers[start : start + part.size], None, part.values, None)
        start += part.size
    return KeyedSums(groups.keys, first.basis, values)

"""Hold a join in factorised form: a tree of relations, whose rows match each other in groups.

The rows of each relation are grouped into *entries*: those with the same join key and the same part
in the split into folds. A row joins every row of one entry of each child. So the join is a union of
Cartesian products, and sums over it can be computed by message passing, in time that is linear in
the sizes of the relations.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable, Link
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.errors import LimitError


@dataclass(frozen=True, eq=False)
class Factor:
    """One relation of a factorised join, with its subtree. The root's entries are the folds.

    Once the tree is pruned, every row is in some row of the join, and rows are sorted by entry.
    """

    rows: FeatureTable  # with no links
    label: Floats | None  # one factor of a tree has it
    weights: Floats | None  # the sample weights; one factor of a tree may have them
    entry: Ints  # of each row
    entries: int  # how many there are
    children: tuple[tuple["Factor", Codes], ...]  # each with the entry that each row joins

    @cached_property
    def star(self) -> bool:
        """Whether each row joins just one row of everything below it, as in a star schema."""
        return all(child.single for child, _ in self.children)

    @cached_property
    def single(self) -> bool:
        """Whether each entry is just one row of the subtree's join, as in a dimension."""
        return self.rows.size == self.entries and self.star

    @cached_property
    def starts(self) -> Ints:
        """Each entry's first row, and then the end: shape (entries + 1,)."""
        return np.searchsorted(self.entry, np.arange(self.entries + 1))

    @property
    def counts(self) -> Floats:
        """For each row, how many rows its join with the subtree has."""
        counts = np.ones(self.rows.size)
        for child, entries in self.children:
            if not child.single:
                counts *= child._entry_counts.take(entries)
        return counts

    @cached_property
    def _entry_counts(self) -> Floats:
        return self.by_entry(self.counts)

    @cached_property
    def joined_rows(self) -> float:
        """How many rows the subtree's join has."""
        return float(self.rows.size if self.star else self.counts.sum())

    @cached_property
    def linked(self) -> FeatureTable:
        """The factor's rows, linked to those of its single children."""
        links = [Link(child.linked, entries) for child, entries in self.children if child.single]
        return replace(self.rows, links=tuple(link for link in links if link.relation.has_features))

    def weights_or_ones(self) -> Floats:
        """Return the sample weights, or ones if this factor does not hold them."""
        return np.ones(self.rows.size) if self.weights is None else self.weights

    def take(self, rows: Ints) -> "Factor":
        """Return the rows with these indices, joined to the same children."""
        return Factor(
            self.rows.take(rows),
            None if self.label is None else self.label.take(rows),
            None if self.weights is None else self.weights.take(rows),
            self.entry.take(rows),
            self.entries,
            tuple((child, entries.take(rows)) for child, entries in self.children),
        )

    def walk(self) -> Iterator["Factor"]:
        """Yield the factors of the subtree, parents first."""
        yield self
        for child, _ in self.children:
            yield from child.walk()

    def upward(self, values: Callable[["Factor"], Floats]) -> dict["Factor", Floats]:
        """Sum a product over the join, from the leaves up.

        `values(factor)` has a number for each of a factor's rows, and a joined row's product is
        that of the numbers of its parts. Return, for each row of each factor, the sum of those
        products over the row's join with its own subtree.
        """
        sums: dict[Factor, Floats] = {}
        for factor in reversed(list(self.walk())):
            sums[factor] = values(factor)
            for child, entries in factor.children:
                sums[factor] = sums[factor] * child.by_entry(sums[child]).take(entries)
        return sums

    def marginals(self, values: Callable[["Factor"], Floats]) -> dict["Factor", Floats]:
        """Return, for each row of each factor, the sum over all the joined rows that contain it.

        What is summed is the product of `values`, as in `upward`. The values must not be negative.
        To leave a fold out, give the root's rows in it the value 0.
        """
        sums = self.upward(values)
        for factor in self.walk():
            for child, entries in factor.children:
                inside = child.by_entry(sums[child])
                whole = np.bincount(entries, sums[factor], child.entries)
                outside = np.divide(whole, inside, out=np.zeros(child.entries), where=inside > 0)
                sums[child] = sums[child] * outside.take(child.entry)
        return sums

    def by_entry(self, values: Floats) -> Floats:
        """Add up a number for each row into one for each entry."""
        return np.bincount(self.entry, values, self.entries).astype(float, copy=False)


def concatenate_roots(parts: Sequence[Factor], store: ArrayStore) -> Factor:
    """Return the parts of a root, each of one fold, as one factor that is sorted by fold."""
    parts = sorted(parts, key=lambda part: part.entry[0])
    first, size = parts[0], sum(part.rows.size for part in parts)

    def concatenate(arrays: Sequence[Any]) -> Any:
        if len(arrays) == 1 or arrays[0] is None:
            return arrays[0]
        out: NDArray[Any] = store.zeros((size, *arrays[0].shape[1:]), arrays[0].dtype)
        start = 0
        for array in arrays:
            out[start : start + len(array)] = array
            start += len(array)
            store.release()
        return out

    table = replace(
        first.rows,
        size=size,
        numbers=concatenate([part.rows.numbers for part in parts]),
        codes=concatenate([part.rows.codes for part in parts]),
    )
    children = tuple(
        (child, concatenate([part.children[i][1] for part in parts]))
        for i, (child, _) in enumerate(first.children)
    )
    label = concatenate([part.label for part in parts])
    weights = concatenate([part.weights for part in parts])
    entry = concatenate([part.entry for part in parts])
    return Factor(table, label, weights, entry, first.entries, children)


def total_rows(counts: Iterable[float]) -> float:
    """Add up counts of a join's rows, and refuse a total that overflows."""
    total = sum(counts)
    if not np.isfinite(total):
        raise LimitError("the join has too many rows to count")
    return total

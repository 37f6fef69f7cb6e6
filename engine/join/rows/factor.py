"""A join that is not listed: a tree of relations, whose rows match in groups."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable, Link
from joinfit.errors import LimitError


@dataclass(frozen=True, eq=False)
class Factor:
    """A row joins every row of one entry of each child. The root's entries are the parts.

    Once it is pruned, no row is dangling and the rows are in order of entry.
    """

    rows: FeatureTable  # with no links
    label: Floats | None  # one factor of a tree has it
    weights: Floats | None  # likewise `sample_weight`
    entry: Ints  # of each row
    entries: int
    children: tuple[tuple["Factor", Codes], ...]  # each with the entry that each row joins

    @cached_property
    def star(self) -> bool:
        """Each row joins just one row of everything below it."""
        return all(child.single for child, _ in self.children)

    @cached_property
    def single(self) -> bool:
        """Each entry is one row of its subtree's join."""
        return self.rows.size == self.entries and self.star

    @cached_property
    def starts(self) -> Ints:
        """Each entry's first row, and then the end."""
        return np.searchsorted(self.entry, np.arange(self.entries + 1))

    @property
    def counts(self) -> Floats:
        """For each row, the rows of its join with all below it."""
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
        return float(self.rows.size if self.star else self.counts.sum())

    @cached_property
    def linked(self) -> FeatureTable:
        """Its rows, linked to those of its single children."""
        links = (Link(child.linked, entries) for child, entries in self.children if child.single)
        return replace(self.rows, links=tuple(each for each in links if each.relation.has_features))

    def weights_or_ones(self) -> Floats:
        return np.ones(self.rows.size) if self.weights is None else self.weights

    def take(self, rows: Ints) -> "Factor":
        return Factor(
            self.rows.take(rows),
            None if self.label is None else self.label.take(rows),
            None if self.weights is None else self.weights.take(rows),
            self.entry.take(rows),
            self.entries,
            tuple((child, entries.take(rows)) for child, entries in self.children),
        )

    def walk(self) -> Iterator["Factor"]:
        """Its subtree, parents first."""
        yield self
        for child, _ in self.children:
            yield from child.walk()

    def upward(self, values: Callable[["Factor"], Floats]) -> dict["Factor", Floats]:
        """For each row: the sum, over its join with all below it, of the product of `values`."""
        sums: dict[Factor, Floats] = {}
        for factor in reversed(list(self.walk())):
            sums[factor] = values(factor)
            for child, entries in factor.children:
                sums[factor] = sums[factor] * child.by_entry(sums[child]).take(entries)
        return sums

    def marginals(self, values: Callable[["Factor"], Floats]) -> dict["Factor", Floats]:
        """For each row: the sum, over the join's rows that hold it, of the product of `values`.

        Those must not be negative. To leave a part out, give the root's rows in it 0.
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
        return np.bincount(self.entry, values, self.entries).astype(float, copy=False)


def total_rows(counts: Iterable[float]) -> float:
    total = sum(counts)
    if not np.isfinite(total):
        raise LimitError("the join has too many rows to count")
    return total

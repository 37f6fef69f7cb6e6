"""A join that is not listed: a tree of relations, whose rows match in groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from joinfit.engine.evaluator.blocks import Floats, Ints
from joinfit.engine.normalised.relation import Relation


@dataclass(frozen=True, eq=False)
class Factor:
    """A row joins every row of one entry of each child. The root's entries are the parts.

    No row is dangling.
    """

    rows: Relation  # with no links
    label: Floats | None  # one factor of a tree has it
    weights: Floats | None  # likewise `sample_weight`
    entry: Ints  # of each row
    entries: int
    children: tuple[tuple["Factor", Ints], ...]  # each with the entry that each row joins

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

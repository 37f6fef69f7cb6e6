"""Hold rows of a join in normalised form: each relation's features, and links between them.

The join's rows are cut into *chunks*. For sales joined to stores, a chunk's table has the sales'
own features, and a link with the row number of each sale's store. The stores' features are in a
table of their own, which all the chunks share. So a model can do a store's part of the work once,
and look the result up for each sale.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats

Codes = NDArray[np.int32]
# Returns the array that it is given, or a copy that is stored elsewhere, as `ArrayStore.keep` does.
Keep = Callable[[NDArray[Any]], NDArray[Any]]


class Link(NamedTuple):
    """A many-to-one reference from the rows of one table to those of another."""

    relation: "FeatureTable"
    rows: Codes  # for each row of the relation that has the link, its row in this one


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The features of one relation. A row also has those of the row that each link gives it.

    Every feature is in just one of the relations below a chunk. All arrays are C-contiguous.
    """

    size: int
    number_columns: tuple[int, ...]  # indices in `Features.numbers`; never the label's
    numbers: Floats  # (size, number_columns), not shifted or scaled; NULL is NaN
    categories: tuple[int, ...]  # indices in `Features.coded`
    codes: Codes  # (size, categories): indices among each category's levels
    links: tuple[Link, ...] = ()

    @property
    def has_features(self) -> bool:
        """Whether the table has any feature, of its own or through a link."""
        return bool(self.number_columns or self.categories or self.links)

    def take(self, rows: NDArray[np.integer], keep: Keep = np.asarray) -> "FeatureTable":
        """Return the rows with these indices, linked to the same relations."""
        return replace(
            self,
            size=len(rows),
            numbers=keep(self.numbers.take(rows, axis=0)),
            codes=keep(self.codes.take(rows, axis=0)),
            links=tuple(Link(other, keep(linked.take(rows))) for other, linked in self.links),
        )

    def walk(self) -> Iterator["FeatureTable"]:
        """Yield the relations below this one, children first, and then this one."""
        for link in self.links:
            yield from link.relation.walk()
        yield self

    def reach(self, rows: Codes | None = None) -> Iterator[tuple["FeatureTable", Codes | None]]:
        """Follow the links from some `rows` of this table to every relation below it.

        Yield this table and each of those relations, with the row there that each of `rows`
        reaches. None stands for all of this table's rows, in order.
        """
        yield self, rows
        for relation, linked in self.links:
            yield from relation.reach(linked if rows is None else linked.take(rows))

    def gather(self, rows: Codes, numbers: Floats, codes: Codes | None = None) -> None:
        """Write these rows into flat arrays, of shapes (rows, numbers) and (rows, categories)."""
        for relation, reached in self.reach(rows):
            assert reached is not None
            numbers[:, relation.number_columns] = relation.numbers.take(reached, axis=0)
            if codes is not None:
                codes[:, relation.categories] = relation.codes.take(reached, axis=0)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some labelled rows of the join, all of one fold."""

    rows: FeatureTable
    fold: int  # which may be HELD_OUT
    label: Floats  # for a class, its index in `JoinRows.classes`
    weights: Floats | None  # None is 1 throughout
    label_rows: Link | None = None  # where each label comes from, if the join may repeat it

    def weights_or_ones(self) -> Floats:
        """Return the sample weights, as an array even if they are all 1."""
        return np.ones(self.rows.size) if self.weights is None else self.weights

    def take(self, rows: slice | NDArray[np.integer]) -> "Chunk":
        """Return some of its rows. A slice copies nothing."""
        table, label = self.rows, self.label[rows]
        links = tuple(Link(relation, linked[rows]) for relation, linked in table.links)
        numbers, codes = table.numbers[rows], table.codes[rows]
        taken = replace(table, size=len(label), numbers=numbers, codes=codes, links=links)
        weights = None if self.weights is None else self.weights[rows]
        label_rows = self.label_rows
        if label_rows is not None:
            label_rows = Link(label_rows.relation, label_rows.rows[rows])
        return Chunk(taken, self.fold, label, weights, label_rows)

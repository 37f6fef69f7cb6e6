"""Rows of a join in normalised form: each relation's features, and row numbers between them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats

Codes = NDArray[np.int32]
Keep = Callable[[NDArray[Any]], NDArray[Any]]  # gives an array a home


class Link(NamedTuple):
    relation: "FeatureTable"
    rows: Codes  # for each row of the relation that has the link, its row in this one


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """A row's features are its own, and those of the row that each link gives it.

    Every feature is in just one of the relations below a chunk. All arrays are C-contiguous.
    """

    size: int
    number_columns: tuple[int, ...]  # its numbers' places in `Features.numbers`; never the label's
    numbers: Floats  # a column for each slot, in its own units; NULL is NaN
    categories: tuple[int, ...]  # their places in `Features.coded`
    codes: Codes  # a column for each category: places among its levels
    links: tuple[Link, ...] = ()

    @property
    def has_features(self) -> bool:
        return bool(self.number_columns or self.categories or self.links)

    def take(self, rows: NDArray[np.integer], keep: Keep = np.asarray) -> "FeatureTable":
        """Some of its rows, linked to the same relations."""
        return replace(
            self,
            size=len(rows),
            numbers=keep(self.numbers.take(rows, axis=0)),
            codes=keep(self.codes.take(rows, axis=0)),
            links=tuple(Link(other, keep(linked.take(rows))) for other, linked in self.links),
        )

    def walk(self) -> Iterator["FeatureTable"]:
        """The relations below it, children first, and then itself."""
        for link in self.links:
            yield from link.relation.walk()
        yield self

    def reach(self, rows: Codes | None = None) -> Iterator[tuple["FeatureTable", Codes | None]]:
        """Itself and each relation below it, with the rows there of its `rows`. None is all."""
        yield self, rows
        for relation, linked in self.links:
            yield from relation.reach(linked if rows is None else linked.take(rows))

    def gather(self, rows: Codes, numbers: Floats, codes: Codes | None = None) -> None:
        """Write these rows of the join out flat: `numbers` by slot, and `codes` by category."""
        for relation, reached in self.reach(rows):
            assert reached is not None
            numbers[:, relation.number_columns] = relation.numbers.take(reached, axis=0)
            if codes is not None:
                codes[:, relation.categories] = relation.codes.take(reached, axis=0)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some labelled rows of the join, all of one part."""

    rows: FeatureTable
    fold: int  # a fold, or HELD_OUT
    label: Floats  # of a class, its place in `Blocks.classes`
    weights: Floats | None  # None is 1 throughout

    def weights_or_ones(self) -> Floats:
        return np.ones(self.rows.size) if self.weights is None else self.weights

    def take(self, rows: slice | NDArray[np.integer]) -> "Chunk":
        """Some of its rows. A slice copies nothing."""
        whole, label = self.rows, self.label[rows]
        links = tuple(Link(relation, linked[rows]) for relation, linked in whole.links)
        numbers, codes = whole.numbers[rows], whole.codes[rows]
        some = replace(whole, size=len(label), numbers=numbers, codes=codes, links=links)
        return Chunk(some, self.fold, label, None if self.weights is None else self.weights[rows])

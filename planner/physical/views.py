"""The views that PostgreSQL computes over a node.

A view groups by some blocks of features and sums others. It yields a pair's part of Σ if it groups
by both, sums one and groups by the other, or sums their products. Grouping by a child's key stands
for grouping by all that is below it, and the client multiplies that in.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod


@dataclass(frozen=True, eq=False)
class ChildStats:
    """A child of the root, with the message that sums up its subtree for each key."""

    name: str
    key_fields: tuple[str, ...]  # the root's fields that hold the child's key
    entries: int
    classes: int  # the distinct combinations of its categories
    functional: bool  # each entry is one row of the subtree's join
    weighted: bool  # some entry's count is not 1
    fans_out: bool  # some key has entries in several cells, so every view must group by it
    split_masks: int
    padding: int  # the entry of a key that has no match, or -1
    outer: bool
    box: tuple[range, ...] | None  # the ranges of its keys, if an array can index them
    page_bits: int  # if not 0, the one key is sparse, and a directory finds its page of the index

    @cached_property
    def key(self) -> frozenset[str]:
        return frozenset(self.key_fields)

    @cached_property
    def array_cells(self) -> int | None:
        if self.box is None:
            return None
        volume = prod(map(len, self.box))
        return (volume >> self.page_bits) + (self.entries << self.page_bits) * bool(self.page_bits)


@dataclass(frozen=True, eq=False)
class ViewBlock:
    """Features that are summed, or grouped by, together."""

    name: str
    child: ChildStats | None = None
    width: int | None = None  # the aggregates that sum it, if any can
    levels: float | None = None  # the groups that it makes, if it can be grouped by
    field: str | None = None  # the root's own field that it is grouped by
    columns: tuple[int, ...] = ()  # the root's own numbers that it holds


ONE = ViewBlock("1")  # the constant, whose pairs are counts and first moments
Pair = tuple[ViewBlock, ViewBlock]


@dataclass(frozen=True)
class ViewProblem:
    rows: float
    ranges: int  # the parts in which each view is computed
    distinct: dict[str, float]  # of each field that can be grouped by
    clustered: frozenset[str]  # fields whose values come in long runs
    cells: int  # that the root itself cuts its rows into
    children: Sequence[ChildStats]
    blocks: Sequence[ViewBlock]
    sharded: bool = False  # each range is a shard, which computes a value anew for each use
    longest_array: int = 0  # of the long ones among its numbers


@dataclass(frozen=True)
class View:
    children: Sequence[ChildStats]
    fields: frozenset[str] = frozenset()  # the root's own, grouped by
    classes: frozenset[ViewBlock] = frozenset()  # children's categories, grouped by
    sums: frozenset[ViewBlock] = frozenset()
    products: frozenset[Pair] = frozenset()
    pairs: tuple[Pair, ...] = ()  # what is taken from this view
    marginals: tuple[ChildStats, ...] = ()  # children whose subtrees it weighs

    @cached_property
    def keyed(self) -> frozenset[ChildStats]:
        return frozenset(child for child in self.children if child.key <= self.fields)

    @property
    def aggregates(self) -> int:
        sums = sum(block.width or 0 for block in self.sums)
        return 1 + sums + sum(len(product_columns(*pair)) for pair in self.products)

    def knows(self, block: ViewBlock) -> bool:
        grouped = block.field in self.fields or block in self.classes
        return grouped or block is ONE or block.child in self.keyed

    def covers(self, pair: Pair) -> bool:
        unknown = [block for block in pair if not self.knows(block)]
        return pair in self.products if len(unknown) == 2 else self.sums.issuperset(unknown)

    def extended(self, fields: Iterable[str], classes: Iterable[ViewBlock], *pairs: Pair) -> "View":
        """With more groups, and the sums that `pairs` then need."""
        view = View(self.children, self.fields.union(fields), self.classes.union(classes))
        return replace(
            self,
            fields=view.fields,
            classes=frozenset(block for block in view.classes if block.child not in view.keyed),
            sums=frozenset(block for block in self.sums.union(*pairs) if not view.knows(block)),
            products=frozenset(
                p for p in self.products.union(pairs) if not any(map(view.knows, p))
            ),
        )


def product_columns(u: ViewBlock, v: ViewBlock) -> Sequence[tuple[int, int]]:
    """The columns of two blocks whose products are summed."""
    return _product_columns(u.width or 0, v.width or 0, u is v)


@cache
def _product_columns(left: int, right: int, same: bool) -> Sequence[tuple[int, int]]:
    return [(i, j) for i in range(left) for j in range(i if same else 0, right)]

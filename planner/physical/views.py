"""Describe the views that PostgreSQL computes over a node of the join tree. Each is one GROUP BY.

A *block* is a set of features that are summed, or grouped by, together. A child's *message* is the
sums over its subtree, with an *entry* for each value of the key that joins it to this node. A
*field* is a column of the node's SELECT, and "the root" below is the node that the view scans.

Σ, the matrix of the sums of products of all features, is cut into parts, one for each pair of
blocks of features. A view groups by some blocks and sums others. It yields a pair's part if it

- groups by both: the count of each group is then enough;
- groups by one, and sums the other; or
- sums their products.

Grouping by a child's key stands for grouping by every block below that child, since the client
can multiply the child's message in afterwards. A child whose key is not grouped by is looked up
for each row, in arrays that the client sends to the server.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod


@dataclass(frozen=True, eq=False)
class ChildStats:
    """The shape of a child's message, which sums up the child's subtree for each key."""

    name: str
    key_fields: tuple[str, ...]  # the root's fields that hold the child's key
    entries: int
    classes: int  # the distinct combinations of its categories
    functional: bool  # each entry is one row of the subtree's join
    weighted: bool  # some entry's count is not 1
    fans_out: bool  # some key has entries in several folds, so every view must group by it
    split_masks: int  # the distinct ones among its entries
    padding: int  # the entry of a key that has no match, or -1
    outer: bool
    box: tuple[range, ...] | None  # the ranges of its keys, if an array can index them
    page_bits: int  # if not 0, the one key is sparse, and a directory finds its page of the index

    @cached_property
    def key(self) -> frozenset[str]:
        """The `key_fields` as a set."""
        return frozenset(self.key_fields)

    @cached_property
    def index_size(self) -> int | None:
        """The elements of the arrays that find a key's entry, or None if a hash table must."""
        if self.box is None:
            return None
        volume = prod(len(extent) for extent in self.box)
        if not self.page_bits:
            return volume
        return (volume >> self.page_bits) + (self.entries << self.page_bits)


@dataclass(frozen=True, eq=False)
class ViewBlock:
    """Features that are summed, or grouped by, together."""

    name: str
    child: ChildStats | None = None  # the child whose message holds it; None if the root does
    width: int | None = None  # how many aggregates sum it; None if it cannot be summed
    levels: float | None = None  # the groups that it makes, if it can be grouped by
    field: str | None = None  # the root's field that it is grouped by
    columns: tuple[int, ...] = ()  # the root's numbers that it holds


ONE = ViewBlock("1")  # the constant, whose pairs are counts and first moments
Pair = tuple[ViewBlock, ViewBlock]


@dataclass(frozen=True)
class ViewProblem:
    """All that the choice of a node's views depends on."""

    rows: float
    ranges: int  # the parts in which each view is computed
    distinct: dict[str, float]  # the values of each field that can be grouped by
    clustered: frozenset[str]  # the fields whose values come in long runs
    fold_count: int  # how many folds the node's own split expressions cut its rows into
    children: Sequence[ChildStats]
    blocks: Sequence[ViewBlock]
    sharded: bool = False  # each range is a shard, which computes a value anew for each use
    longest_array: int = 0  # the length of the longest array whose elements are among its numbers


@dataclass(frozen=True)
class View:
    """What one GROUP BY groups by and sums, and which parts of Σ the client takes from it."""

    children: Sequence[ChildStats]
    fields: frozenset[str] = frozenset()  # the root's fields that it groups by
    classes: frozenset[ViewBlock] = frozenset()  # the children's categories that it groups by
    sums: frozenset[ViewBlock] = frozenset()
    products: frozenset[Pair] = frozenset()
    pairs: tuple[Pair, ...] = ()  # whose parts of Σ are taken from this view
    marginals: tuple[ChildStats, ...] = ()  # the children whose entries it counts the matches of

    @cached_property
    def keyed(self) -> frozenset[ChildStats]:
        """The children whose keys it groups by. It looks up the others."""
        return frozenset(child for child in self.children if child.key <= self.fields)

    @property
    def aggregates(self) -> int:
        """The number of its aggregates: a count, the sums, and the sums of products."""
        sums = sum(block.width or 0 for block in self.sums)
        return 1 + sums + sum(len(product_columns(*pair)) for pair in self.products)

    def determines(self, block: ViewBlock) -> bool:
        """Say whether the client can tell a block's values from a group's key alone."""
        is_grouped = block.field in self.fields or block in self.classes
        return is_grouped or block is ONE or block.child in self.keyed

    def covers(self, pair: Pair) -> bool:
        """Say whether it yields a pair's part of Σ."""
        varying = [block for block in pair if not self.determines(block)]
        return pair in self.products if len(varying) == 2 else self.sums.issuperset(varying)

    def extended(self, fields: Iterable[str], classes: Iterable[ViewBlock], *pairs: Pair) -> "View":
        """Return the view with more groups, and just the sums that it then needs for `pairs`."""
        view = View(self.children, self.fields.union(fields), self.classes.union(classes))
        sums, products = self.sums.union(*pairs), self.products.union(pairs)
        return replace(
            self,
            fields=view.fields,
            classes=frozenset(block for block in view.classes if block.child not in view.keyed),
            sums=frozenset(block for block in sums if not view.determines(block)),
            products=frozenset(pair for pair in products if not any(map(view.determines, pair))),
        )


def product_columns(u: ViewBlock, v: ViewBlock) -> Sequence[tuple[int, int]]:
    """List the pairs of columns whose products are summed: the upper triangle, if `u` is `v`."""
    return _product_columns(u.width or 0, v.width or 0, u is v)


@cache
def _product_columns(left: int, right: int, same: bool) -> Sequence[tuple[int, int]]:
    return [(i, j) for i in range(left) for j in range(i if same else 0, right)]

"""Adding up the products of features over joined rows: at the root, then down the tree."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.covariance.crossing import Crossing
from joinfit.engine.join.covariance.totals import Totals
from joinfit.engine.join.feature_blocks import FeatureBlock, IndexedBlocks, constant
from joinfit.engine.join.messages import Joined, Message
from joinfit.engine.join.node_rows import NodeRows
from joinfit.planner.holdout.split import UNLABELLED
from joinfit.planner.tree.node import Node

Placed = tuple[IndexedBlocks, FeatureBlock]


@dataclass(frozen=True)
class Share:
    """What one view is to contribute, where several split the work."""

    pairs: Sequence[tuple[str, str]]  # of blocks, by name
    marginals: Collection[Node]
    sides: Sequence[IndexedBlocks]  # the children's features that it grouped by class, or summed


class Accumulator:
    """A product of two features is summed at the lowest node that has both below it.

    The weight that an entry has in the whole join, its marginal, is passed down to that end.
    """

    def __init__(
        self,
        totals: Totals,
        messages: Mapping[Node, Message],
        skipped: Collection[int],
        refuse: Callable[[int], Exception],
        weighted: bool,
    ) -> None:
        """`skipped` categories follow from others. `refuse` gives the error for a slot's NaN."""
        # Unlabelled rows are only counted. Weighted ones are counted by a feature.
        self._only_counted = None if weighted else UNLABELLED
        self._totals = totals
        self._messages = messages
        self._skipped = skipped
        self._refuse = refuse
        self._marginals: dict[Node, dict[int, Floats]] = {node: {} for node in messages}
        self._lock = threading.Lock()

    def add_root(self, joined: Joined, share: Share | None = None) -> None:
        """Add some of the root's rows. Any thread may call this."""
        for cell, rows in cells_of(joined):
            fold = joined if rows is None else joined.take(rows)
            own = share
            if share is not None and (origin := fold.origin) is not None:
                own = replace(share, sides=[side.take(origin) for side in share.sides])
            self._add(fold, fold.weights, cell, own, root=True)

    def descend(self, node: Node) -> None:
        """Add the products within a node's subtree, once its parent's rows are all in."""
        message = self._messages[node]
        for cell, marginal in self._marginals.pop(node).items():
            weights = (marginal / message.counts).take(message.entry_of_row) * message.joined.counts
            rows = np.flatnonzero(weights)
            fold = message.joined if len(rows) == len(weights) else message.joined.take(rows)
            self._add(fold, weights.take(rows), cell, None, root=False)

    def _add(
        self, joined: Joined, weights: Floats | None, cell: int, share: Share | None, root: bool
    ) -> None:
        rows = joined.rows
        one = constant(rows.size)
        if share is None:
            pairs = self._all_pairs(one, joined, root, cell)
        else:
            pairs = self._shared_pairs(one, joined, share, cell)
        crossing = Crossing(rows.size, weights)
        for (a, u), (b, v) in pairs:
            summed = (u.name, v.name) in rows.products
            product = (
                summed_products(rows, weights, u, v) if summed else crossing.product(a, u, b, v)
            )
            self._totals.add_product(cell, u, v, product)
        if cell == self._only_counted:
            return
        for slot, flags in rows.invalid.items():
            if cell != UNLABELLED and flags.any():
                raise self._refuse(slot)
        for child, entries in joined.entries.items():
            if share is None or child in share.marginals:
                self._add_marginal(child, cell, entries, weights)

    def _all_pairs(
        self, one: IndexedBlocks, joined: Joined, root: bool, cell: int
    ) -> Iterator[tuple[Placed, Placed]]:
        [unit] = self._placed([one])
        if root:
            yield unit, unit
        if cell == self._only_counted:
            return
        own = self._placed([joined.rows.own])
        yield from ((unit, placed) for placed in own)
        yield from combinations_with_replacement(own, 2)
        if len(joined.entries) + bool(own) > 1:
            below = [self._placed(self._sides(joined, child)) for child in joined.entries]
            for left, right in combinations([own, *below], 2):
                yield from ((u, v) for u in left for v in right)

    def _shared_pairs(
        self, one: IndexedBlocks, joined: Joined, share: Share, cell: int
    ) -> Iterator[tuple[Placed, Placed]]:
        sides = [one]
        if cell != self._only_counted:
            sides += [joined.rows.own, *(side.compacted() for side in share.sides)]
            sides += [side for child in joined.entries for side in self._sides(joined, child)]
        by_name = {block.name: (side, block) for side, block in self._placed(sides)}
        # A block of NULL flags is absent where nothing was NULL.
        return ((by_name[u], by_name[v]) for u, v in share.pairs if u in by_name and v in by_name)

    def _sides(self, joined: Joined, child: Node) -> list[IndexedBlocks]:
        sides = joined.sides_below(child, self._messages[child])
        kept = (
            replace(s, blocks=[b for b in s.blocks if b.space not in self._skipped]) for s in sides
        )
        return [side.compacted() for side in kept if side.blocks]

    def _placed(self, sides: Sequence[IndexedBlocks]) -> list[Placed]:
        return [(s, block) for s in sides for block in s.blocks if block.space not in self._skipped]

    def _add_marginal(self, child: Node, cell: int, entries: Ints, weights: Floats | None) -> None:
        with self._lock:
            if cell not in self._marginals[child]:
                self._marginals[child][cell] = np.zeros(self._messages[child].size)
            np.add.at(self._marginals[child][cell], entries, 1.0 if weights is None else weights)


def cells_of(joined: Joined) -> Iterator[tuple[int, Ints | None]]:
    """Each cell, and its rows; None for all. The unlabelled are one cell, whatever the fold."""
    if not joined.rows.size:
        return
    if joined.cell is None:
        yield 0, None
        return
    cell = np.where(joined.cell & UNLABELLED, UNLABELLED, joined.cell)
    present = np.flatnonzero(np.bincount(cell)).tolist()
    for each in present:
        yield each, np.flatnonzero(cell == each) if len(present) > 1 else None


def summed_products(
    rows: NodeRows, weights: Floats | None, u: FeatureBlock, v: FeatureBlock
) -> Floats:
    """The product of two blocks from the sums that PostgreSQL made of it for each group."""
    assert weights is not None
    assert rows.count is not None
    sums = (weights / rows.count) @ rows.products[u.name, v.name]
    if u is not v:
        return sums.reshape(u.width, v.width)
    upper = np.zeros((u.width, u.width))
    upper[np.triu_indices(u.width)] = sums
    return upper + np.triu(upper, 1).T

"""The sums for features that are sums of products over a many-to-many join.

A monomial has one factor from each of several relations. Given their keys those relations are
independent, so its mean is the product of their means, and the join is still never listed.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations_with_replacement, product
from math import prod

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.covariance.accumulator import cells_of, summed_products
from joinfit.engine.join.covariance.crossing import Crossing
from joinfit.engine.join.covariance.totals import Totals
from joinfit.engine.join.feature_blocks import (
    CONSTANT,
    NUMBERS,
    DenseBlock,
    IndexedBlocks,
    missing_position,
    value_position,
)
from joinfit.engine.join.messages import Joined, Message
from joinfit.planner.holdout.split import UNLABELLED
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.products import SumOfProducts

Monomial = tuple[int, ...]  # slots
Combination = dict[int, float]  # of positions


class Monomials:
    """The monomials that some features expand into, in the slots from `first_slot` on."""

    def __init__(
        self, products: Sequence[SumOfProducts], shifts: dict[int, float], first_slot: int
    ) -> None:
        """Each feature's shift is added to `shifts`."""
        self.slots: dict[Monomial, int] = {}
        self.combinations: dict[int, Combination] = {}  # by a feature's position
        for feature in products:
            terms: dict[Monomial, float] = defaultdict(float)
            for term in feature.terms:
                # A factor is held less its shift: it is that, plus the shift where it is present.
                choices = [
                    [(slot, 1.0), (present, shifts.get(slot, 0.0))]
                    for slot, present in zip(term, feature.presence, strict=True)
                ]
                for chosen in product(*choices):
                    terms[tuple(slot for slot, _ in chosen)] += prod(c for _, c in chosen)
            present = tuple(feature.presence)
            shifts[feature.column] = terms.pop(present, 0.0)
            kept = {monomial: c for monomial, c in terms.items() if c}
            for monomial in (*kept, present):
                self.slots.setdefault(monomial, first_slot + len(self.slots))
            position = {m: value_position(slot) for m, slot in self.slots.items()}
            self.combinations[value_position(feature.column)] = {
                position[m]: c for m, c in kept.items()
            }
            self.combinations[missing_position(feature.column)] = {
                CONSTANT: 1,
                position[present]: -1,
            }

    def add(
        self,
        totals: Totals,
        root: Node,
        joined: Joined,
        messages: Mapping[Node, Message],
        skipped: Collection[int],
    ) -> None:
        """Add each monomial's products with every feature and with every other monomial."""
        tree = {root: joined} | {node: message.joined for node, message in messages.items()}
        cells = {cell: rows for cell, rows in cells_of(joined) if cell != UNLABELLED}
        masks = {cell: _mask(rows, joined.rows.size) for cell, rows in cells.items()}
        for (u, first), (v, second) in combinations_with_replacement(self.slots.items(), 2):
            values = _Weighted(root, tree, messages, u + v).values(root)
            for cell, mask in masks.items():
                total = float(values @ mask)
                totals.add_number(cell, value_position(first), value_position(second), total)
        for monomial, slot in self.slots.items():
            weighted = _Weighted(root, tree, messages, monomial)
            for cell, mask in masks.items():
                total = float(weighted.values(root) @ mask)
                totals.add_number(cell, value_position(slot), CONSTANT, total)
                weighted.descend(root, mask, totals, cell, slot, skipped)


class _Weighted:
    """The join tree with each row weighted by its factors of a monomial."""

    def __init__(
        self,
        root: Node,
        tree: Mapping[Node, Joined],
        messages: Mapping[Node, Message],
        slots: Sequence[int],
    ) -> None:
        self._tree = tree
        self._messages = messages
        self._own = {node: [slot for slot in slots if slot in node.numbers] for node in tree}
        self._means: dict[Node, Floats] = {}  # of each child, for each row of its parent
        for parent in reversed(list(root.walk())):
            for child in parent.children:
                message = messages[child]
                sums = np.bincount(message.entry_of_row, self.values(child), message.size)
                self._means[child] = (sums / message.counts).take(tree[parent].entries[child])

    def values(self, node: Node, without: Node | None = None) -> Floats:
        """For each row, the monomial's sum over its subtree, but for one node's factors."""
        values = self._tree[node].counts
        if node is not without and self._own[node]:
            values = values * _mean_product(self._tree[node], self._own[node])
        for child in node.children:
            values = values if child is without else values * self._means[child]
        return values

    def descend(
        self,
        node: Node,
        above: Floats,
        totals: Totals,
        cell: int,
        slot: int,
        skipped: Collection[int],
    ) -> None:
        rows = self._tree[node].rows
        weights = (above * self.values(node))[:, None]
        monomial = DenseBlock("monomial", NUMBERS, np.array([value_position(slot)]), weights)
        crossing = Crossing(rows.size, None)
        for block in (b for b in rows.own.blocks if b.space not in skipped):
            if self._own[node] and (block.name, block.name) in rows.products:
                others = above * self.values(node, without=node)
                factor = block.positions == value_position(self._own[node][0])
                sums = summed_products(rows, others, block, block)[factor]
                totals.add_product(cell, monomial, block, sums)
            else:
                sums = crossing.product(
                    IndexedBlocks([monomial], rows.size), monomial, rows.own, block
                )
                totals.add_product(cell, monomial, block, sums)
        for child in node.children:
            message = self._messages[child]
            entries, values = self._tree[node].entries[child], above * self.values(node, child)
            marginal = np.bincount(entries, values, message.size) / message.counts
            self.descend(child, marginal.take(message.entry_of_row), totals, cell, slot, skipped)


def _mean_product(joined: Joined, slots: Sequence[int]) -> Floats:
    """For each row or group, the mean of one number, or of the product of two."""
    rows = joined.rows
    numbers = rows.own.blocks[0]
    assert isinstance(numbers, DenseBlock)
    columns = sorted(numbers.positions.tolist().index(value_position(slot)) for slot in slots)
    if len(columns) == 1 or rows.count is None or not rows.products:
        return np.asarray(numbers.data[:, columns].prod(axis=1))
    listed = list(zip(*np.triu_indices(numbers.width), strict=True))
    return rows.products[numbers.name, numbers.name][:, listed.index(tuple(columns))] / rows.count


def _mask(rows: Ints | None, size: int) -> Floats:
    return np.ones(size) if rows is None else np.bincount(rows, minlength=size).astype(float)

"""Sum the products of pairs of features over a join, by message passing.

A node's *message* summarises its subtree. Each of its *entries* holds, for one join key, a count of
joined rows and the means of their features (see `join/messages.py`). A *feature block* is
a matrix of some features of a node's rows (see `join/feature_blocks.py`).

The product of two features is summed at the lowest node that has both in its subtree. There the
two are either the node's own, or in the subtrees of different children. Given the node's row those
subtrees are independent, so the mean of the product is the product of the means in the messages.
For feature blocks U (rows, p) and V (rows, q) over the node's joined rows, the sum is

    Uᵀ diag(w) V        shape (p, q)

where w[r] is the number of rows of the whole join that contain row r. At the root, w is the
product of the counts of the entries that r matches. A node below also needs to know how often the
rest of the join repeats each of its entries e. So the weights are passed down again:

    marginal[e] = Σ w[parent's rows that match e]
    w[r]        = marginal[e] × (r's part of counts[e])     for the rows r of entry e

A marginal is kept for each fold, because a row's fold may be decided higher in the tree. The work
is linear in the sizes of the relations, however large the join is.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, combinations_with_replacement, product

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.covariance.block_products import BlockProducts, Matrix, summed_products
from joinfit.engine.join.covariance.sparse_sums import SparseSums
from joinfit.engine.join.feature_blocks import FeatureBlock, IndexedBlocks, constant_feature
from joinfit.engine.join.folds import NO_LABEL, rows_by_fold
from joinfit.engine.join.messages import Joined, Message
from joinfit.engine.join.root import ViewShare
from joinfit.planner.tree.node import Node

_IndexedBlock = tuple[IndexedBlocks, FeatureBlock]  # the index that reads a block, and the block
_BlockPair = tuple[_IndexedBlock, _IndexedBlock]


class Accumulator:
    """Adds the products over one tree to `sums`: first at the root, and then down the tree."""

    def __init__(
        self,
        sums: SparseSums,
        messages: Mapping[Node, Message],
        skipped: Collection[int],
        refuse: Callable[[int], None],
        weighted: bool,
    ) -> None:
        """Leave out the `skipped` categories, and call `refuse` on a column that has NaN."""
        self._sums = sums
        self._messages = messages
        self._skipped = skipped
        self._refuse = refuse
        self._weighted = weighted
        self._marginals: dict[Node, dict[int, Floats]] = {node: {} for node in messages}
        self._lock = threading.Lock()

    def add_root(self, joined: Joined, share: ViewShare | None) -> None:
        """Add some of the root's rows. Any thread may call this.

        If they are the groups of a view (a GROUP BY that PostgreSQL ran), `share` says which of
        the products that view is to give.
        """
        for fold, rows in rows_by_fold(joined):
            in_fold = joined if rows is None else joined.take(rows)
            if share is None:
                pairs = self._all_pairs(in_fold, fold, root=True)
            else:
                pairs = self._pairs_of_view(in_fold, fold, share)
            children = in_fold.entries if share is None else share.marginals
            self._add(in_fold, in_fold.weights, fold, pairs, children)

    def add_subtree(self, node: Node) -> None:
        """Add the products that are summed at a node, once all its parent's rows are added."""
        message = self._messages[node]
        for fold, marginal in self._marginals.pop(node).items():
            weights = (marginal / message.counts).take(message.entry_of_row) * message.joined.counts
            rows = np.flatnonzero(weights)
            in_fold = message.joined if len(rows) == len(weights) else message.joined.take(rows)
            pairs = self._all_pairs(in_fold, fold, root=False)
            self._add(in_fold, weights.take(rows), fold, pairs, in_fold.entries)

    def _add(
        self,
        joined: Joined,
        weights: Floats | None,
        fold: int,
        pairs: Iterator[_BlockPair],
        children: Collection[Node],
    ) -> None:
        """Add the products of some pairs of blocks, and pass the weights down to some children."""
        rows = joined.rows
        products = BlockProducts(rows.size, weights)
        for (u_rows, u), (v_rows, v) in pairs:
            sums: Matrix
            if (u.name, v.name) in rows.products:
                sums = summed_products(rows, weights, u, v)
            else:
                sums = products.product(u_rows, u, v_rows, v)
            self._sums.add_product(fold, u, v, sums)
        if self._only_counts(fold):
            return
        for column, flags in rows.not_finite.items():
            if fold != NO_LABEL and flags.any():
                self._refuse(column)
        for child, entries in joined.entries.items():
            if child in children:
                self._add_marginal(child, fold, entries, weights)

    def _only_counts(self, fold: int) -> bool:
        """Return whether the sum of the constant feature is all that is needed of a fold.

        Unlabelled rows are only counted. But with sample weights the count is the sum of a column,
        the weights' reciprocals, which may be anywhere in the tree.
        """
        return fold == NO_LABEL and not self._weighted

    def _all_pairs(self, joined: Joined, fold: int, root: bool) -> Iterator[_BlockPair]:
        """Yield every pair of blocks for which this node is the lowest that has both."""
        [one] = self._blocks([constant_feature(joined.rows.size)])
        if root:
            yield one, one
        if self._only_counts(fold):
            return
        node_blocks = self._blocks([joined.rows.features])
        yield from product([one], node_blocks)
        yield from combinations_with_replacement(node_blocks, 2)
        # The remaining pairs are across two children, or across a child and the node itself.
        if len(joined.entries) > 1 or (joined.entries and node_blocks):
            below = [self._blocks(self._child_features(joined, child)) for child in joined.entries]
            for left, right in combinations([node_blocks, *below], 2):
                yield from product(left, right)

    def _pairs_of_view(self, joined: Joined, fold: int, share: ViewShare) -> Iterator[_BlockPair]:
        """Yield the pairs of blocks that the planner assigned to one view."""
        features = [constant_feature(joined.rows.size)]
        if not self._only_counts(fold):
            features.append(joined.rows.features)
            for looked_up in (share.summed, *share.grouped):
                in_rows = looked_up if joined.origin is None else looked_up.take(joined.origin)
                features.append(in_rows.compacted())
            for child in joined.entries:
                features += self._child_features(joined, child)
        by_name = {block.name: (indexed, block) for indexed, block in self._blocks(features)}
        for u, v in share.pairs:
            # A block of NULL flags is absent where nothing was NULL.
            if u in by_name and v in by_name:
                yield by_name[u], by_name[v]

    def _child_features(self, joined: Joined, child: Node) -> list[IndexedBlocks]:
        features = []
        for means in joined.child_features(self._messages[child]):
            blocks = [block for block in means.blocks if block.space not in self._skipped]
            if blocks:
                features.append(replace(means, blocks=blocks).compacted())
        return features

    def _blocks(self, features: Sequence[IndexedBlocks]) -> list[_IndexedBlock]:
        return [
            (indexed, block)
            for indexed in features
            for block in indexed.blocks
            if block.space not in self._skipped
        ]

    def _add_marginal(self, child: Node, fold: int, entries: Ints, weights: Floats | None) -> None:
        with self._lock:
            marginals = self._marginals[child]
            if fold not in marginals:
                marginals[fold] = np.zeros(self._messages[child].size)
            np.add.at(marginals[fold], entries, 1.0 if weights is None else weights)

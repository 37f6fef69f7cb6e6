"""Connect the scan of one join tree to a tree of factors that keeps its rows.

`join/scan.py` says when each method of a sink is called. A *factor* is one relation with its
subtree (see `factor.py`), and a *block* is a batch of the root's rows as it arrives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.dependencies import Dependency
from joinfit.engine.join.folds import NO_LABEL, rows_by_fold
from joinfit.engine.join.messages import Message
from joinfit.engine.join.root import RootBlock
from joinfit.engine.join.rows.decoding import UnshiftedDecoder
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.pruning import drop_dangling_rows, nest_implied_children
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.join.scan import Sink
from joinfit.planner.emit.projection import Projection
from joinfit.planner.holdout.split import FOLD_NUMBERS
from joinfit.planner.physical.scans import NodeScan, read_rows
from joinfit.planner.physical.views import ChildStats, ViewBlock
from joinfit.planner.tree.node import Node


class RowSink(Sink):
    """Keeps the rows of one tree.

    Afterwards `root_parts` holds the root's labelled rows, as a factor for each block and fold. All
    the parts share the same children. Only the root's arrays may go to the store's file.
    """

    decoder: UnshiftedDecoder

    def __init__(self, context: ScanContext, store: ArrayStore) -> None:
        self.decoder = UnshiftedDecoder(context.levels, context.features)
        self.root_parts: list[Factor] = []
        self.unlabelled_counts: list[float] = []  # for each block
        self._connections = context.connections
        self._store = store
        self._below_root: dict[Node, Factor] = {}
        # A list for each statement keeps the parts in one order, whichever statement ends first.
        self._parts_by_statement: dict[int, list[Factor]] = {}

    def plan_held_node(self, projection: Projection) -> NodeScan:
        """Return a node scan that reads the node's rows."""
        return replace(read_rows(projection, self._connections), reason="the model needs them")

    def start(self, messages: Mapping[Node, Message], dependencies: Sequence[Dependency]) -> None:
        """Make a factor of each node below the root."""
        for node, message in messages.items():
            self._below_root[node] = self.decoder.factor(
                message.joined, message.entry_of_row, message.size, self._below_root, np.asarray
            )

    def plan_root(
        self, projection: Projection, children: Sequence[ChildStats], blocks: Sequence[ViewBlock]
    ) -> list[NodeScan]:
        """Return a node scan that reads the root's rows, as for any other node."""
        return [self.plan_held_node(projection)]

    def add_block(self, block: RootBlock) -> None:
        """Keep the block's labelled rows, and count the others."""
        parts = self._parts_by_statement.setdefault(block.statement, [])
        # Leave out what is no longer needed, so that it is not copied for each fold.
        bare_rows = replace(block.joined.rows, keys={}, split_mask=None)
        joined = replace(block.joined, rows=bare_rows, origin=None, split_mask=None)
        for fold, rows in rows_by_fold(block.joined):
            in_fold = joined if rows is None else joined.take(rows)
            if fold == NO_LABEL:
                self.unlabelled_counts.append(float(in_fold.counts.sum()))
                continue
            entry = np.broadcast_to(np.int64(fold), in_fold.rows.size)
            parts.append(
                self.decoder.factor(
                    in_fold, entry, FOLD_NUMBERS, self._below_root, self._store.keep
                )
            )
        self._store.release()

    def finish(self) -> None:
        """Put the root's parts in order, and prune the factors below them."""
        by_statement = sorted(self._parts_by_statement.items())
        parts = [part for _, of_statement in by_statement for part in of_statement]
        self._parts_by_statement, self._below_root = {}, {}
        if parts:
            parts = drop_dangling_rows(parts, self._store)
            self.root_parts = nest_implied_children(parts, self._store)

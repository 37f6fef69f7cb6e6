"""Connect the scan of one join tree to the elimination that sums its monomials.

`join/scan.py` says when each method of a sink is called, and `join/__init__.py` defines the terms.
`placement.py` says what it means for a child to be *keyed* or *looked up*.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.dependencies import Dependency, determined_categories
from joinfit.engine.join.feature_blocks import NUMBERS, DenseBlock, IndexedBlocks, missing_position
from joinfit.engine.join.folds import NO_LABEL, folds_of
from joinfit.engine.join.messages import Joined, Message
from joinfit.engine.join.monomials import placement
from joinfit.engine.join.monomials.elimination import ChildSummary, eliminate
from joinfit.engine.join.monomials.flat_rows import FlatRows, concatenate_columns, concatenate_rows
from joinfit.engine.join.monomials.keyed_sums import OUT, KeyName, RowGroups, RunningTotal
from joinfit.engine.join.monomials.space import MonomialSpace, not_finite_variable
from joinfit.engine.join.node_rows import Decoder, NodeRows
from joinfit.engine.join.root import RootBlock
from joinfit.engine.join.scan import Sink
from joinfit.planner.emit.powers import PowerView
from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.physical.views import ONE, ChildStats, ViewBlock
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node

# The root's blocks are summed in batches, so that more of their rows share each key.
_BATCH_VALUES = 1 << 24
_BATCHES_IN_MEMORY_LIMIT = 64  # a batch has at most memory_limit over this many values
_CLUSTERED_SHRINK = 8  # rows that come sorted by their keys need only a smaller batch
_GUESSED_WIDTH = 10  # values in each of the root's rows


class MonomialSink(Sink):
    """Adds the sums of the monomials over one tree's rows to a running total."""

    def __init__(
        self,
        tree: JoinTree,
        context: ScanContext,
        space: MonomialSpace,
        shifts: dict[int, float],
        total: RunningTotal,
        only_tree: bool,
    ) -> None:
        """Set up the sink. `only_tree` says that the query has no other join tree.

        Only then do the dependencies and equalities in this tree's rows hold for the whole query.
        """
        self.decoder = Decoder(context.levels, shifts)
        self.uses_dependencies = only_tree and not space.groups
        self.dependencies: Sequence[Dependency] = ()
        self.equal_flags: dict[int, int] = {}  # for a NULL flag that is not summed, its equal
        self.constant_in_groups: set[int] = set()  # variables
        self.unlabelled = 0.0  # rows; with sample weights they are summed as a fold instead
        self._tree = tree
        self._context = context
        self._space = space
        self._total = total
        self._only_tree = only_tree
        self._projections: dict[Node, Projection] = {}
        self._views: dict[Node, PowerView] = {}  # for the nodes that PostgreSQL sums
        self._summaries: dict[Node, ChildSummary] = {}
        self._batch: list[FlatRows] = []
        self._lock = threading.Lock()

    @property
    def expected_sums(self) -> float:
        """How many sums there will be for each fold, as estimated before the root is read."""
        root = self._tree.root
        messages = [self._messages[child] for child in root.children]
        fan_outs = [max(message.counts.mean(), 1) for message in messages if message.size]
        rows = self._tree.profiles[root].rows * float(np.prod(fan_outs))
        variables, levels = placement.features_of(self._projections[root], self._children(root))
        return self._space.expected_sums(variables, levels, 1, rows)

    def plan_held_node(self, projection: Projection) -> NodeScan:
        """Return a node scan that reads a node's rows, or one that sums their monomials by key."""
        node_scan = placement.below_root(
            self._space, projection, self.decoder.shifts, self._context
        )
        self._note_scan(projection, node_scan)
        return node_scan

    def start(self, messages: Mapping[Node, Message], dependencies: Sequence[Dependency]) -> None:
        """Summarise the subtree of every node below the root."""
        self.dependencies = dependencies
        self._messages = messages
        self._skipped = determined_categories(dependencies)
        for node, message in messages.items():
            if self._only_tree:
                self.equal_flags |= _equal_flags(node, message.joined.rows)
            self._summaries[node] = self._summarise(message)
        if self._only_tree and self._space.groups:
            for child in self._children(self._tree.root):
                self.constant_in_groups.update(self._determined_by_groups(child))

    def plan_root(
        self, projection: Projection, children: Sequence[ChildStats], blocks: Sequence[ViewBlock]
    ) -> list[NodeScan]:
        """Return the root's one node scan, and choose which children to group its rows by."""
        root = self._tree.root
        root_scan = placement.for_root(
            self._space,
            projection,
            dict(zip(self._children(root), children, strict=False)),
            {block: self._variables_of_block(block) for block in blocks},
            self.decoder.shifts,
            self._context,
        )
        self._note_scan(projection, root_scan)
        memory_limit = self._context.memory_limit
        self._batch_values = min(_BATCH_VALUES, memory_limit // _BATCHES_IN_MEMORY_LIMIT)
        batch_rows = min(projection.profile.rows, self._batch_values / _GUESSED_WIDTH)
        self._keyed = self._keyed_children(root, batch_rows, root.fold_count)
        keys = {root.keys[variable].text for child in self._keyed for variable in child.node.key}
        if keys <= projection.profile.clustered:
            self._batch_values //= _CLUSTERED_SHRINK
        return [root_scan]

    def add_block(self, block: RootBlock) -> None:
        """Add the block to the batch, and sum the batch if it is full."""
        joined, unlabelled = block.joined, 0.0
        if joined.split_mask is None:
            folds = np.zeros(joined.rows.size, np.int64)
        else:
            folds = folds_of(joined.split_mask)
            no_label = folds == NO_LABEL
            if self._space.features.weight is None and no_label.any():
                unlabelled = float(joined.counts[no_label].sum())
                joined, folds = joined.take(np.flatnonzero(~no_label)), folds[~no_label]
        categories = [] if block.share is None else block.share.grouped
        if joined.origin is not None:
            categories = [category.through(joined.origin) for category in categories]
        rows = self._flat_rows(self._tree.root, joined, folds, self._keyed, categories)
        with self._lock:
            self.unlabelled += unlabelled
            self._batch.append(rows)
            if sum(waiting.value_count for waiting in self._batch) < self._batch_values:
                return
            full, self._batch = self._batch, []
        self._sum_batch(full)

    def finish(self) -> None:
        """Sum the last batch."""
        self._sum_batch(self._batch)

    def describe(self) -> list[str]:
        """Return the section of the plan that says how the monomials are summed."""
        degree, expected = self._space.degree, self.expected_sums
        lines = ["Monomials", f"up to degree {degree}: about {expected:,.0f} sums for each fold"]
        children = self._children(self._tree.root)
        looked_up = [child.node.name for child in children if child not in self._keyed]
        if looked_up:
            lines.append(f"looked up for each of the root's rows: {', '.join(looked_up)}")
        if self._keyed:
            keyed = [child.node.name for child in self._keyed]
            lines.append(f"multiplied in after grouping: {', '.join(keyed)}")
        return ["\n  ".join(lines)]

    def _note_scan(self, projection: Projection, node_scan: NodeScan) -> None:
        self._projections[projection.node] = projection
        for sql in node_scan.views:
            assert isinstance(sql.view, PowerView)
            self._views[projection.node] = sql.view

    def _children(self, node: Node) -> list[ChildSummary]:
        return [self._summaries[child] for child in node.children]

    def _summarise(self, message: Message) -> ChildSummary:
        node = message.node
        if message.functional:
            return ChildSummary(node, message.size, self._flatten(message.means, message.size))
        keyed = self._keyed_children(node, message.joined.rows.size, message.size)
        rows = self._flat_rows(node, message.joined, message.entry_of_row, keyed)
        total = RunningTotal(self._space)
        eliminate(self._space, rows, keyed, total)
        return ChildSummary(node, message.size, total.sums())

    def _keyed_children(self, node: Node, rows: float, entries: float) -> list[ChildSummary]:
        """Return the children that a node's rows are grouped by, in the order to multiply in."""
        children, view = self._children(node), self._views.get(node)
        if view is None:
            projection = self._projections[node]
            return placement.keyed_by_client(self._space, projection, children, rows, entries)
        # A view below the root looks up no child, and so lists none.
        stats = zip(children, view.children, strict=False)
        looked_up = {child for child, child_stats in stats if child_stats not in view.keyed}
        return placement.in_order([child for child in children if child not in looked_up])

    def _variables_of_block(self, view_block: ViewBlock) -> dict[int, int]:
        """Return the column of each variable in a block that PostgreSQL may look up."""
        for child in self._children(self._tree.root):
            if not isinstance(child.content, FlatRows):
                continue
            for means in self._messages[child.node].means:
                for block in means.blocks:
                    if block.name == view_block.name and block.space == NUMBERS:
                        columns = enumerate(block.positions.tolist())
                        return {v: i for i, v in columns if v not in self.equal_flags}
        return {}

    def _determined_by_groups(self, child: ChildSummary) -> Sequence[int]:
        """Return a dimension's variables that the groups determine, as a store does its area."""
        root, rows, groups = self._tree.root, child.content, self._space.groups
        if not isinstance(rows, FlatRows):
            return ()
        grouped = {root.categories[group].text for group in groups if group in root.categories}
        if all(root.keys[variable].text in grouped for variable in child.node.key):
            return rows.variables
        by_group = RowGroups({g: rows.keys[g] for g in groups if g in rows.keys}, rows.size)
        examples = np.empty((by_group.count, len(rows.variables)))
        examples[by_group.numbers] = rows.data
        return list(compress(rows.variables, (examples[by_group.numbers] == rows.data).all(axis=0)))

    def _flatten(
        self, features: Sequence[IndexedBlocks], size: int, summed: Sequence[int] = ()
    ) -> FlatRows:
        return FlatRows.from_blocks(features, size, self._skipped, {*self.equal_flags, *summed})

    def _flat_rows(
        self,
        node: Node,
        joined: Joined,
        out: Ints,
        keyed: Sequence[ChildSummary],
        categories: Sequence[IndexedBlocks] = (),
    ) -> FlatRows:
        """Return a node's rows, widened by the features of the children that are not `keyed`.

        `out` says which sum each row goes to. `categories` are those that PostgreSQL looked up.
        """
        rows, view = joined.rows, self._views.get(node)
        summed = () if view is None else tuple(view.columns)
        features = [rows.features, *categories, _not_finite_flags(rows)]
        parts = [self._flatten(features, rows.size, summed)]
        for child, entries in joined.entries.items():
            summary = self._summaries[child]
            if summary not in keyed and isinstance(summary.content, FlatRows):
                parts.append(summary.content.take(entries))
        flat = concatenate_columns(parts)
        keys: dict[KeyName, Ints] = {c.node: joined.entries[c.node] for c in reversed(keyed)}
        flat = replace(flat, keys={**keys, OUT: out, **flat.keys})
        if view is None:
            return replace(flat, weights=rows.count)
        return replace(flat, sums=(self._space.powers(summed), rows.products[ONE.name, ONE.name]))

    def _sum_batch(self, batch: list[FlatRows]) -> None:
        if batch:
            rows = concatenate_rows(batch)
            batch.clear()  # to free the blocks before the sums are made
            eliminate(self._space, rows, self._keyed, self._total)


def _not_finite_flags(rows: NodeRows) -> IndexedBlocks:
    """Return variables that mark NaN and infinity, whose sums show if any survives the join."""
    if not rows.not_finite:
        return IndexedBlocks([], rows.size)
    variables = np.array([not_finite_variable(column) for column in rows.not_finite])
    flags = np.column_stack(list(rows.not_finite.values())).astype(float)
    return IndexedBlocks([DenseBlock("not finite", NUMBERS, variables, flags)], rows.size)


def _equal_flags(node: Node, rows: NodeRows) -> dict[int, int]:
    """Map each of a node's NULL flags to an earlier one that equals it in every row, if any does.

    Numbers are often NULL together, as all are on the padded side of an outer join.
    """
    flags = {missing_position(column) for column in node.numbers if column != node.weight}
    first_by_pattern: dict[bytes, int] = {}
    equal = {}
    for block in rows.features.blocks:
        if not isinstance(block, DenseBlock):
            continue
        for i, variable in enumerate(block.positions.tolist()):
            if variable in flags:
                pattern = np.packbits(block.data[:, i] != 0).tobytes()
                first = first_by_pattern.setdefault(pattern, variable)
                if first != variable:
                    equal[variable] = first
    return equal

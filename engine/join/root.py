"""Stream the root of a join tree, and join each block to the messages of its children.

A *block* is a batch of rows. A child's *message* summarises its subtree for each join key (see
`messages.py`).

The SQL that reads the root, its *node scan*, returns either its rows or some *views*. A view groups
the root's rows in PostgreSQL, and treats each child in one of two ways:

- It groups by the child's key. The client then joins the groups to that child's message, just as
  it joins rows.
- It looks the child's features up in a broadcast copy of the message, and sums them or groups by
  them. The client then only has to decode them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from joinfit.engine.join.broadcast import BroadcastMessage
from joinfit.engine.join.feature_blocks import FeatureBlock, IndexedBlocks
from joinfit.engine.join.fetch import FetchedBlock, read_task
from joinfit.engine.join.messages import Joined, Message, join
from joinfit.engine.join.node_rows import Decoder, NodeRows, finite_sums
from joinfit.planner.emit.projection import Projection
from joinfit.planner.emit.view_sql import ViewSql
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Values
from joinfit.sql.parallel import ReadTask
from joinfit.sql.snapshot import InconsistentRead, Snapshot

_ROUNDING = 1e-10  # how far apart two sums of the same weights may be, relative to their size


@dataclass(frozen=True)
class ViewShare:
    """The part of the work that one view does. Every view covers all the rows of the join.

    A child's *marginal* says how many rows of the join use each entry of the child's message.
    """

    pairs: Sequence[tuple[str, str]]  # the feature blocks whose products it gives, by name
    marginals: Collection[Node]  # the children whose marginals it gives
    # The features of the children that PostgreSQL looked up, for each group before the join.
    summed: IndexedBlocks  # the means of those that it summed
    grouped: Sequence[IndexedBlocks]  # the categories that it grouped by


@dataclass(frozen=True)
class RootBlock:
    """A block of the root's rows, or of a view's groups, joined to the children's messages."""

    joined: Joined
    share: ViewShare | None = None  # None for rows
    statement: int = 0  # statements run in parallel, but the blocks of each arrive in order


class RootReader:
    """Runs the node scans over a root, and decodes and joins their blocks."""

    def __init__(
        self,
        projection: Projection,
        messages: Mapping[Node, Message],
        broadcasts: Sequence[BroadcastMessage],
        decoder: Decoder,
    ) -> None:
        self._projection = projection
        self._messages = messages
        self._broadcasts = {broadcast.stats: broadcast for broadcast in broadcasts}
        self._decoder = decoder
        self._view_counts: dict[ViewSql, list[float]] = {}  # the join's rows in each block

    def run(
        self,
        node_scans: Sequence[NodeScan],
        snapshot: Snapshot,
        on_block: Callable[[RootBlock], None],
        advance: Callable[[], None],
    ) -> None:
        """Call `on_block` for each block, on the thread that received it."""
        if not all(message.size for message in self._messages.values()):
            return  # the join is empty

        def consume(root_scan: NodeScan, statement: int, block: FetchedBlock) -> None:
            if root_scan.views:
                on_block(self._join_groups(root_scan.views[block.view], block, statement))
            else:
                rows = self._decoder.rows(self._projection, block.fields, block.size, root=True)
                on_block(RootBlock(join(rows, self._messages), None, statement))

        self._view_counts = {view: [] for root_scan in node_scans for view in root_scan.views}
        shifts = self._decoder.shifts
        tasks: list[ReadTask] = []
        for root_scan in node_scans:
            arrays = [self._broadcasts[p.layout.child].array(p) for p in root_scan.parameters]
            for queries in root_scan.statements:
                consumer = partial(consume, root_scan, len(tasks))
                tasks.append(read_task(root_scan, queries, consumer, shifts, arrays, advance))
        snapshot.run(tasks)
        self._check_views_agree()

    def _check_views_agree(self) -> None:
        """Check that the views counted the same rows, as each of them groups the whole join."""
        totals = np.array([sum(counts) for counts in self._view_counts.values()])
        if len(totals) > 1 and totals.min() < totals.max() * (1 - _ROUNDING):
            raise InconsistentRead(
                f"two passes over {self._projection.node.name} saw different rows, as they do if"
                " a function that is declared STABLE or IMMUTABLE is not"
            )

    def _join_groups(self, sql: ViewSql, block: FetchedBlock, statement: int) -> RootBlock:
        groups = self._decoder.groups(self._projection, sql, block.fields, block.size, root=True)
        groups, grouped = self._grouped_categories(sql, groups, block.fields)
        share = ViewShare(
            pairs=[(u.name, v.name) for u, v in sql.view.pairs],
            marginals=[self._broadcasts[child].message.node for child in sql.view.marginals],
            summed=self._summed_features(sql, groups, block.fields),
            grouped=grouped,
        )
        keyed = {
            broadcast.message.node: broadcast.message
            for child, broadcast in self._broadcasts.items()
            if child in sql.view.keyed
        }
        joined = join(groups, keyed)
        self._view_counts[sql].append(float(joined.counts.sum()))
        return RootBlock(joined, share, statement)

    def _summed_features(
        self, sql: ViewSql, groups: NodeRows, fields: dict[str, Values]
    ) -> IndexedBlocks:
        """Return each group's means of the children's features that the view summed."""
        assert groups.count is not None
        means: list[FeatureBlock] = []
        for block, names in sql.sums.items():
            if block.child is not None:
                values = finite_sums(fields, names) / groups.count[:, None]
                means.append(self._broadcasts[block.child].block_of_means(block, values))
        return IndexedBlocks(means, groups.size)

    def _grouped_categories(
        self, sql: ViewSql, groups: NodeRows, fields: dict[str, Values]
    ) -> tuple[NodeRows, list[IndexedBlocks]]:
        """Decode the looked-up children's categories, and add their split masks to the groups."""
        categories: list[IndexedBlocks] = []
        split_mask = groups.split_mask
        for child, broadcast in self._broadcasts.items():
            if child in sql.view.keyed:
                continue
            if child in sql.classes:
                entries = fields[sql.classes[child]].data
            else:
                entries = np.zeros(groups.size, np.int64)  # with no classes, any entry will do
            blocks = [block for block in sql.view.classes if block.child is child]
            categories += broadcast.categories_of_entries(blocks, entries)
            if broadcast.message.split_mask is not None:
                bits = broadcast.message.split_mask.take(entries)
                split_mask = bits if split_mask is None else split_mask | bits
        return replace(groups, split_mask=split_mask), categories

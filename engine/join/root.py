"""Streaming the root of a tree into the accumulator, as views or as rows."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from joinfit.engine.join.broadcast import BroadcastMessage
from joinfit.engine.join.covariance.accumulator import Share
from joinfit.engine.join.feature_blocks import FeatureBlock, IndexedBlocks
from joinfit.engine.join.messages import Joined, Message, join
from joinfit.engine.join.node_rows import Decoder, NodeRows, finite_sums
from joinfit.engine.join.reading import ScanContext, task
from joinfit.planner.emit.projection import Projection
from joinfit.planner.emit.view_sql import ViewSql
from joinfit.planner.physical.placement import for_root
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Values
from joinfit.sql.snapshot import InconsistentRead

Add = Callable[[Joined, Share | None], None]

_ROUNDING = 1e-10  # how far apart two sums of the same weights may be, relative to their size


class Root:
    """Its passes are chosen for the messages that its children have sent."""

    def __init__(
        self,
        projection: Projection,
        messages: Mapping[Node, Message],
        skipped: Collection[int],
        decoder: Decoder,
        setting: ScanContext,
        place: Callable[..., list[NodeScan]] = for_root,
    ) -> None:
        self._projection = projection
        self._messages = messages
        self._decoder = decoder
        self._snapshot = setting.snapshot
        self._counts: dict[ViewSql, list[float]] = {}  # the join's rows in each block of a view
        uploads = [
            BroadcastMessage(message, projection, skipped, decoder.text_keys)
            for message in messages.values()
            if setting.execution != "client"
        ]
        self._uploads = {upload.port: upload for upload in uploads}
        self.passes = place(
            projection,
            list(self._uploads),
            [block for upload in uploads for block in upload.blocks],
            decoder.shifts,
            setting.execution,
            setting.snapshot.max_connections,
        )

    def run(self, add: Add, advance: Callable[[], None]) -> None:
        if not all(message.size for message in self._messages.values()):
            return  # the join is empty
        tasks = []
        self._counts = {view: [] for each in self.passes for view in each.views}
        for each in self.passes:
            arrays = [self._uploads[p.layout.child].array(p) for p in each.parameters]
            use = partial(self._add, add, each)
            shifts = self._decoder.shifts
            tasks += [task(each, sql, use, shifts, arrays, advance) for sql in each.statements]
        self._snapshot.run(tasks)
        self._check_views_agree()

    def _check_views_agree(self) -> None:
        """Every view groups all the rows of the join, so their counts must have the same total."""
        totals = np.array([sum(counts) for counts in self._counts.values()])
        if len(totals) > 1 and totals.min() < totals.max() * (1 - _ROUNDING):
            raise InconsistentRead(
                f"two passes over {self._projection.node.name} saw different rows, as they do if"
                " a function that is declared STABLE or IMMUTABLE is not"
            )

    def _add(
        self, add: Add, each: NodeScan, view: int, values: dict[str, Values], size: int
    ) -> None:
        if not each.views:
            rows = self._decoder.rows(self._projection, values, size, root=True)
            add(join(rows, self._messages), None)
            return
        sql = each.views[view]
        groups = self._decoder.groups(self._projection, sql, values, size, root=True)
        groups, sides = self._with_looked_up(sql, groups, values)
        messages = {port: upload.message for port, upload in self._uploads.items()}
        keyed = {message.node: message for p, message in messages.items() if p in sql.view.keyed}
        pairs = [(u.name, v.name) for u, v in sql.view.pairs]
        marginals = [messages[port].node for port in sql.view.marginals]
        joined = join(groups, keyed)
        self._counts[sql].append(float(joined.counts.sum()))
        add(joined, Share(pairs, marginals, sides))

    def _with_looked_up(
        self, sql: ViewSql, groups: NodeRows, values: dict[str, Values]
    ) -> tuple[NodeRows, list[IndexedBlocks]]:
        """What a view's groups hold of the children that PostgreSQL looked up."""
        assert groups.count is not None
        counts = groups.count[:, None]
        means: list[FeatureBlock] = [
            self._uploads[block.child].of_means(block, finite_sums(values, names) / counts)
            for block, names in sql.sums.items()
            if block.child is not None
        ]
        sides, cell = [IndexedBlocks(means, groups.size)], groups.cell
        for port, upload in self._uploads.items():
            if port in sql.view.keyed:
                continue
            examples = np.zeros(groups.size, np.int64)  # with no classes, any entry will do
            if port in sql.classes:
                examples = values[sql.classes[port]].data
            sides += upload.of_classes([b for b in sql.view.classes if b.child is port], examples)
            if upload.message.cell is not None:
                bits = upload.message.cell.take(examples)
                cell = bits if cell is None else cell | bits
        return replace(groups, cell=cell), sides

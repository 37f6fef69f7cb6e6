"""Scan one join tree, and hand what is read to a sink.

A *node* is one relation of the tree, and a *node scan* is the SQL that reads it. A node's *message*
summarises its subtree for each join key (see `messages.py`). A `Sink` computes what a model needs,
such as sums of products.

A scan has two steps. `prepare()` reads every node below the root into memory, and builds their
messages from the leaves up. `run()` then streams the root, which is usually far the largest
relation: each block of rows is joined to the children's messages, passed to the sink, and dropped.
The root is planned between the two steps, when the exact sizes of the messages are known.

The scan decides nothing about what is computed. The sink chooses the SQL for each node, and does
the arithmetic. In turn, a sink never sees how a node's rows were obtained. So a new kind of node
only has to produce `NodeRows` in `TreeScan._read_held_nodes`, and every sink can use it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Generic, TypeVar

from joinfit.engine.join.broadcast import BroadcastMessage
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.dependencies import Dependency, determined_categories, find_dependencies
from joinfit.engine.join.fetch import fetch_whole
from joinfit.engine.join.messages import Message, join
from joinfit.engine.join.node_rows import Decoder, NodeRows
from joinfit.engine.join.root import RootBlock, RootReader
from joinfit.planner.emit.explain import explain_tree, explain_union
from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.physical.views import ChildStats, ViewBlock
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node


class Sink(ABC):
    """What consumes the scan of one tree.

    The scan calls these methods in the order given here. The exception is a sink that only ever
    reads rows, which may be asked for its node scans before anything is read.
    """

    decoder: Decoder
    # Whether to look for categories that others determine, so that the sink can skip them.
    uses_dependencies: bool = False

    @abstractmethod
    def plan_held_node(self, projection: Projection) -> NodeScan:
        """Return the node scan that reads a node which the client will hold whole."""

    @abstractmethod
    def start(self, messages: Mapping[Node, Message], dependencies: Sequence[Dependency]) -> None:
        """Take the messages of all the nodes below the root, children before their parents."""

    @abstractmethod
    def plan_root(
        self, projection: Projection, children: Sequence[ChildStats], blocks: Sequence[ViewBlock]
    ) -> list[NodeScan]:
        """Return the node scans that read the root.

        `children` and `blocks` describe the messages, and the features in them, that PostgreSQL
        could be sent. They are empty when the execution is 'client'.
        """

    @abstractmethod
    def add_block(self, block: RootBlock) -> None:
        """Take one block of the root. Several threads may call this at once."""

    @abstractmethod
    def finish(self) -> None:
        """Do whatever had to wait for the root's last block."""

    def describe(self) -> list[str]:
        """Return any sections to add to the text of the plan."""
        return []


SinkT = TypeVar("SinkT", bound=Sink, covariant=True)


class TreeScan(Generic[SinkT]):
    """The scan of one join tree into one sink. Nothing is read until `prepare()` is called."""

    def __init__(self, tree: JoinTree, context: ScanContext, sink: SinkT) -> None:
        self.tree = tree
        self.sink = sink
        self._context = context
        self._root, *self._below_root = context.projections(tree)
        self._dependencies: list[Dependency] = []
        self._root_messages: dict[Node, Message] = {}
        self._broadcasts: list[BroadcastMessage] = []
        self._held_root: NodeRows | None = None
        self._root_scans: list[NodeScan] | None = [] if self._holds_root else None

    @property
    def root_statements(self) -> int:
        """How many statements `run()` will execute."""
        return sum(len(root_scan.statements) for root_scan in self._plan_root())

    def prepare(self) -> None:
        """Read the nodes below the root, give their messages to the sink, and plan the root."""
        rows = self._read_held_nodes()
        messages: dict[Node, Message] = {}
        for projection in reversed(self._below_root):
            node = projection.node
            children = {child: messages[child] for child in node.children}
            messages[node] = Message(node, rows.pop(node), children)
            if self.sink.uses_dependencies:
                features = messages[node].row_features
                self._dependencies += find_dependencies(features, self._dependencies)
        self.sink.start(messages, self._dependencies)

        self._root_messages = {child: messages[child] for child in self.tree.root.children}
        if self._holds_root:
            self._held_root = rows[self.tree.root]
        elif self._context.execution != "client":
            skipped = determined_categories(self._dependencies)
            self._broadcasts = [
                BroadcastMessage(message, self._root, skipped, self.sink.decoder.text_keys)
                for message in self._root_messages.values()
            ]
        self._plan_root()

    def run(self, advance: Callable[[], None]) -> None:
        """Pass all of the root to the sink, and call `advance` once for each statement."""
        if self._held_root is not None:
            self.sink.add_block(RootBlock(join(self._held_root, self._root_messages)))
        else:
            reader = RootReader(
                self._root, self._root_messages, self._broadcasts, self.sink.decoder
            )
            reader.run(self._plan_root(), self._context.snapshot, self.sink.add_block, advance)
        self._root_messages, self._broadcasts, self._held_root = {}, [], None  # free the memory
        self.sink.finish()

    def explain(self) -> str:
        """Return the plan as text. Call `prepare()` first if the sink plans from the messages."""
        node_scans = {projection.node: [held] for projection, held in self._held_scans.items()}
        if not self._holds_root:
            node_scans[self.tree.root] = self._plan_root()
        dependencies = [(found.determinant, found.determined) for found in self._dependencies]
        text = explain_tree(self.tree, self._context.features, node_scans, dependencies)
        return "\n\n".join([text, *self.sink.describe()])

    @property
    def _holds_root(self) -> bool:
        # A feature that is a sum of products needs many passes over the root's rows.
        return bool(self.tree.products)

    @cached_property
    def _held_scans(self) -> dict[Projection, NodeScan]:
        held = [self._root, *self._below_root] if self._holds_root else self._below_root
        return {projection: self.sink.plan_held_node(projection) for projection in held}

    def _plan_root(self) -> list[NodeScan]:
        """Return the root's node scans. The sink is asked for them only once."""
        if self._root_scans is None:
            children = [broadcast.stats for broadcast in self._broadcasts]
            blocks = [block for broadcast in self._broadcasts for block in broadcast.view_blocks]
            self._root_scans = self.sink.plan_root(self._root, children, blocks)
        return self._root_scans

    def _read_held_nodes(self) -> dict[Node, NodeRows]:
        """Return the rows of each node that the client holds whole."""
        return fetch_whole(self._held_scans, self.sink.decoder, self._context)


def explain_scans(scans: Sequence[TreeScan[Sink]]) -> str:
    """Return the plans of all a query's trees as one text."""
    return explain_union([scan.explain() for scan in scans])

"""Connect the scan of one join tree to the accumulator of its second moments.

`join/scan.py` says when each method of a sink is called, and `join/__init__.py` defines the terms.
h is a row's feature vector, as `moments.py` lays it out. A *product* here is a feature that spans
relations, such as `a.x * b.y` (see `product_features.py`).
"""

from collections.abc import Mapping, Sequence
from functools import partial

from joinfit.engine.join.bad_values import refuse_bad_values
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.covariance.accumulator import Accumulator
from joinfit.engine.join.covariance.product_features import ProductFeatures
from joinfit.engine.join.covariance.sparse_sums import SparseSums
from joinfit.engine.join.dependencies import Dependency, determined_categories
from joinfit.engine.join.messages import Message
from joinfit.engine.join.node_rows import Decoder
from joinfit.engine.join.planning import sampled_shifts
from joinfit.engine.join.root import RootBlock
from joinfit.engine.join.scan import Sink
from joinfit.planner.emit.projection import Projection
from joinfit.planner.features.roles import Features
from joinfit.planner.physical import placement
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.physical.views import ChildStats, ViewBlock
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node


class CovarianceSink(Sink):
    """Sums h hᵀ over one tree's rows into `sums`, about the shifts in `shifts`."""

    uses_dependencies = True

    def __init__(self, tree: JoinTree, context: ScanContext, shifts: Mapping[int, float]) -> None:
        self.shifts = sampled_shifts([tree]) | dict(shifts) | _unshifted_columns(tree)
        self.decoder = Decoder(context.levels, self.shifts)
        self.sums = SparseSums(context.memory_limit)
        self.dependencies: Sequence[Dependency] = ()
        self.product_features: ProductFeatures | None = None
        self._tree = tree
        self._context = context

    @property
    def columns(self) -> int:
        """How many numbers are summed. The factors and terms of products follow the features."""
        columns = [column for node in self._tree.root.walk() for column in node.numbers]
        if self.product_features is not None:
            columns += self.product_features.term_columns.values()
        return max(len(self._context.features.read), 1 + max(columns, default=0))

    def plan_held_node(self, projection: Projection) -> NodeScan:
        """Return a node scan that reads a dimension's rows, and may group any other node's."""
        context = self._context
        return placement.below_root(projection, self.shifts, context.execution, context.connections)

    def start(self, messages: Mapping[Node, Message], dependencies: Sequence[Dependency]) -> None:
        """Set up the accumulator."""
        self.dependencies = dependencies
        self._messages = messages
        self._skipped = determined_categories(dependencies)
        features = self._context.features
        # A method of the sink would make a cycle, which would keep the messages in memory.
        refuse = partial(_refuse, self._tree, features)
        weighted = features.weight is not None
        self._accumulator = Accumulator(self.sums, messages, self._skipped, refuse, weighted)

    def plan_root(
        self, projection: Projection, children: Sequence[ChildStats], blocks: Sequence[ViewBlock]
    ) -> list[NodeScan]:
        """Return node scans that compute views, or one that reads rows if that is much cheaper."""
        execution, connections = self._context.execution, self._context.connections
        return placement.for_root(projection, children, blocks, self.shifts, execution, connections)

    def add_block(self, block: RootBlock) -> None:
        """Add the products that are summed at the root."""
        self._accumulator.add_root(block.joined, block.share)
        if self._tree.products:  # the scan then gives the whole root as one block
            self.product_features = ProductFeatures(self._tree.products, self.shifts, self.columns)
            self.product_features.add_sums(
                self.sums, self._tree.root, block.joined, self._messages, self._skipped
            )

    def finish(self) -> None:
        """Add the products that are summed below the root, parents first."""
        _, *below_root = self._tree.root.walk()
        for node in below_root:
            self._accumulator.add_subtree(node)


def _refuse(tree: JoinTree, features: Features, column: int) -> None:
    """Refuse a NaN or infinity. If it is in a factor of a product, name that product."""
    for product in tree.products:
        if any(column in term for term in product.terms):
            column = product.column
    refuse_bad_values(features, not_finite_columns=[column])


def _unshifted_columns(tree: JoinTree) -> dict[int, float]:
    """Return a shift of 0 for the columns that count rows, and so must keep their values."""
    columns = [column for product in tree.products for column in product.presence]
    columns += [node.weight for node in tree.root.walk() if node.weight is not None]
    return dict.fromkeys(columns, 0.0)

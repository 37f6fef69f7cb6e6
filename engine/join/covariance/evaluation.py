"""Evaluating one join tree: up from the leaves, over the root, and down again."""

from collections.abc import Callable

from joinfit.engine.join.covariance.accumulator import Accumulator
from joinfit.engine.join.covariance.products import Monomials
from joinfit.engine.join.covariance.totals import Totals
from joinfit.engine.join.dependencies import Dependency, find_dependencies
from joinfit.engine.join.holding import hold
from joinfit.engine.join.messages import Message, join
from joinfit.engine.join.node_rows import Decoder
from joinfit.engine.join.reading import ScanContext
from joinfit.engine.join.root import Root
from joinfit.errors import DataError
from joinfit.planner.features.roles import not_finite
from joinfit.planner.physical.placement import below_root
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node


class Evaluation:
    """Making one reads all but the root, as the best plan for the root depends on the rest."""

    def __init__(self, tree: JoinTree, setting: ScanContext, shifts: dict[int, float]) -> None:
        self.tree = tree
        self.totals = Totals(setting.memory_limit)
        self.dependencies: list[Dependency] = []
        self.monomials: Monomials | None = None
        centres = {s: c for profile in tree.profiles.values() for s, c in profile.centres.items()}
        flags = {slot: 0.0 for product in tree.products for slot in product.presence}
        flags |= {node.weight: 0.0 for node in tree.root.walk() if node.weight is not None}
        self.shifts = centres | shifts | flags
        self._features = setting.features
        self._messages: dict[Node, Message] = {}

        decoder = Decoder(setting.levels, self.shifts)
        root, *others = setting.projections(tree)
        connections = setting.snapshot.max_connections
        # Monomials go over the root's rows many times, so then the client holds those too.
        held = {
            projection: below_root(projection, self.shifts, setting.execution, connections)
            for projection in ([root, *others] if tree.products else others)
        }
        self.passes = {projection.node: [each] for projection, each in held.items()}
        self._rows = hold(held, decoder, setting)
        for node in (projection.node for projection in reversed(others)):
            message = self._messages[node] = Message(node, self._rows.pop(node), self._below(node))
            self.dependencies += find_dependencies(message.joined_sides, self.dependencies)
        self._skipped = {dependency.determined for dependency in self.dependencies}

        self._root = None
        if not tree.products:
            self._root = Root(root, self._below(tree.root), self._skipped, decoder, setting)
            self.passes[tree.root] = self._root.passes

    @property
    def statements(self) -> int:
        """How many are left to run."""
        return sum(len(each.statements) for each in self._root.passes) if self._root else 0

    @property
    def slots(self) -> int:
        """How many numbers it sums. Factors and monomials come after the features."""
        own = [slot for node in self.tree.root.walk() for slot in node.numbers]
        own += self.monomials.slots.values() if self.monomials else ()
        return max(len(self._features.read), 1 + max(own, default=0))

    def run(self, advance: Callable[[], None]) -> None:
        root, *others = self.tree.root.walk()
        weighted = self._features.weight is not None
        accumulator = Accumulator(
            self.totals, self._messages, self._skipped, self._refusal, weighted
        )
        if self._root is not None:
            self._root.run(accumulator.add_root, advance)
        else:
            joined = join(self._rows[root], self._below(root))
            accumulator.add_root(joined)
            self.monomials = Monomials(self.tree.products, self.shifts, self.slots)
            self.monomials.add(self.totals, root, joined, self._messages, self._skipped)
        for node in others:
            accumulator.descend(node)

    def _below(self, node: Node) -> dict[Node, Message]:
        return {child: self._messages[child] for child in node.children}

    def _refusal(self, slot: int) -> DataError:
        for product in self.tree.products:
            if any(slot in term for term in product.terms):
                slot = product.column
        return not_finite(self._features.numbers[slot])

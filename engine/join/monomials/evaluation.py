"""Evaluating one join tree. The evaluator reads and matches its rows; they are summed here."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.join.covariance.accumulator import Share
from joinfit.engine.join.dependencies import Dependency, find_dependencies
from joinfit.engine.join.feature_blocks import NUMBERS, DenseBlock, IndexedBlocks, missing_position
from joinfit.engine.join.holding import hold
from joinfit.engine.join.messages import Joined, Message
from joinfit.engine.join.monomials import placement
from joinfit.engine.join.monomials.elimination import Branch, eliminate
from joinfit.engine.join.monomials.listing import Listing, end_to_end, side_by_side
from joinfit.engine.join.monomials.pieces import OUT, Grouping, Key, Total
from joinfit.engine.join.monomials.space import MonomialSpace, invalid_variable
from joinfit.engine.join.node_rows import Decoder, NodeRows
from joinfit.engine.join.reading import ScanContext
from joinfit.engine.join.root import Root
from joinfit.planner.emit.powers import PowerView
from joinfit.planner.emit.projection import Projection
from joinfit.planner.holdout.split import MASK_COUNT, UNLABELLED, fold_of
from joinfit.planner.physical.views import ONE
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node

NO_LABEL = -1  # the part of the unlabelled rows

_FOLDS = np.array([NO_LABEL if cell & UNLABELLED else fold_of(cell) for cell in range(MASK_COUNT)])
_ROUND = 1 << 24  # values of the root's rows that are gathered before they are summed
_SHORT_ROUND = 8
_GUESSED_WIDTH = 10  # of those rows


class Evaluation:
    """Making one reads all but the root, as the best plan for the root depends on the rest."""

    def __init__(
        self,
        tree: JoinTree,
        setting: ScanContext,
        ring: MonomialSpace,
        shifts: dict[int, float],
        alone: bool,
    ) -> None:
        """What a tree finds of its own rows holds for the query only if it is `alone`."""
        self.tree = tree
        self.dependencies: list[Dependency] = []
        self.same_flags: dict[int, int] = {}  # for a flag that is not summed, one that equals it
        self.unlabelled = 0.0  # without a sample weight; with one they are a part
        self._ring = ring
        self._waiting: list[Listing] = []
        self._lock = threading.Lock()

        decoder = Decoder(setting.levels, shifts)
        root, *others = setting.projections(tree)
        connections = setting.snapshot.max_connections
        held = {
            projection: placement.below_root(
                ring, projection, shifts, setting.execution, connections
            )
            for projection in others
        }
        self.passes = {projection.node: [each] for projection, each in held.items()}
        rows = hold(held, decoder, setting)
        self._messages: dict[Node, Message] = {}
        for node in (projection.node for projection in reversed(others)):
            self.same_flags |= _same_flags(node, rows[node]) if alone else {}
            message = self._messages[node] = Message(node, rows.pop(node), self._below(node))
            if alone and not ring.groups:
                self.dependencies += find_dependencies(message.joined_sides, self.dependencies)
        self._skipped = {dependency.determined for dependency in self.dependencies}

        self._branches: dict[Node, Branch] = {}
        for projection in reversed(others):
            self._branches[projection.node] = self._branch(projection)
        children = self._children(tree.root) if alone and ring.groups else []
        self.fixed = {variable for branch in children for variable in self._fixed(branch)}
        self._own = placement.own_features(root)
        place = partial(placement.for_root, ring, self._children(tree.root), self._columns())
        self._root = Root(root, self._below(tree.root), self._skipped, decoder, setting, place)
        self.passes[tree.root] = self._root.passes
        self._most = min(_ROUND, setting.memory_limit // 64)
        size = min(root.profile.rows, self._most / _GUESSED_WIDTH)
        self._kept = self._choose(tree.root, *self._own, size, tree.root.fold_count)
        # Rows wait so that more of them share a key, which those that come in runs do already.
        keys = {tree.root.keys[variable].text for b in self._kept for variable in b.node.key}
        if keys <= root.profile.clustered:
            self._most //= _SHORT_ROUND

    @property
    def statements(self) -> int:
        """How many are left to run."""
        return sum(len(each.statements) for each in self._root.passes)

    @property
    def expected(self) -> float:
        """How many sums it will give."""
        root = self.tree.root
        fans = [message.counts.mean() for message in self._below(root).values() if message.size]
        rows = self.tree.profiles[root].rows * float(np.prod(np.maximum(fans, 1)))
        return self._ring.expected(*placement.together(*self._own, self._children(root)), 1, rows)

    def described(self) -> Iterator[str]:
        yield f"up to degree {self._ring.degree}: about {self.expected:,.0f} sums for each fold"
        if listed := [b.node.name for b in self._children(self.tree.root) if b not in self._kept]:
            yield f"looked up for each of the root's rows: {', '.join(listed)}"
        if self._kept:
            yield f"multiplied in after grouping: {', '.join(b.node.name for b in self._kept)}"

    def run(self, total: Total, advance: Callable[[], None]) -> None:
        self._root.run(partial(self._add_root, total), advance)
        self._flush(total, self._waiting)

    def _below(self, node: Node) -> dict[Node, Message]:
        return {child: self._messages[child] for child in node.children}

    def _children(self, node: Node) -> list[Branch]:
        return [self._branches[child] for child in node.children]

    def _fixed(self, branch: Branch) -> Sequence[int]:
        """The variables of a dimension that the groups determine, as a store does its area."""
        root, rows, groups = self.tree.root, branch.content, self._ring.groups
        if not isinstance(rows, Listing):
            return ()
        grouped = {root.categories[g].text for g in groups if g in root.categories}
        if all(root.keys[variable].text in grouped for variable in branch.node.key):
            return rows.variables
        own = Grouping({g: rows.keys[g] for g in groups if g in rows.keys}, rows.size)
        examples = np.empty((own.count, len(rows.variables)))
        examples[own.numbers] = rows.data
        return list(compress(rows.variables, (examples[own.numbers] == rows.data).all(axis=0)))

    def _view(self, node: Node) -> PowerView | None:
        """That which PostgreSQL computes of a node, if its rows are not read."""
        views = (sql.view for sql in self.passes[node][0].views)
        return next((view for view in views if isinstance(view, PowerView)), None)

    def _columns(self) -> dict[str, dict[int, int]]:
        """Where each variable is, in the blocks that PostgreSQL may look up."""
        listed = (
            self._messages[b.node]
            for b in self._children(self.tree.root)
            if isinstance(b.content, Listing)
        )
        return {
            block.name: {
                v: i for i, v in enumerate(block.positions.tolist()) if v not in self.same_flags
            }
            for message in listed
            for side in message.sides
            for block in side.blocks
            if block.space == NUMBERS
        }

    def _branch(self, projection: Projection) -> Branch:
        node = projection.node
        message = self._messages[node]
        if message.functional:
            return Branch(node, message.size, self._listed(message.sides, message.size))
        joined, total = message.joined, Total(self._ring)
        kept = self._choose(
            node, *placement.own_features(projection), joined.rows.size, message.size
        )
        eliminate(self._ring, self._listing(node, joined, message.entry_of_row, kept), kept, total)
        return Branch(node, message.size, total.table())

    def _choose(
        self, node: Node, own: list[int], levels: Mapping[int, float], rows: float, entries: float
    ) -> list[Branch]:
        """The children that a node's rows are grouped by, in the order to multiply them in."""
        branches = self._children(node)
        if (view := self._view(node)) is None:
            return placement.kept_by_client(self._ring, node, own, levels, rows, entries, branches)
        looked_up = {
            b for b, port in zip(branches, view.children, strict=False) if port not in view.keyed
        }
        return placement.in_order([branch for branch in branches if branch not in looked_up])

    def _listed(
        self, sides: Sequence[IndexedBlocks], size: int, summed: Sequence[int] = ()
    ) -> Listing:
        return Listing.of(sides, size, self._skipped, {*self.same_flags, *summed})

    def _listing(
        self,
        node: Node,
        joined: Joined,
        out: Ints,
        kept: Sequence[Branch],
        more: Sequence[IndexedBlocks] = (),
    ) -> Listing:
        """`more` are the categories of the children that PostgreSQL looked up."""
        rows, view = joined.rows, self._view(node)
        summed = () if view is None else tuple(view.columns)
        listings = [self._listed([rows.own, *more, _invalid(rows)], rows.size, summed)]
        for child, entries in joined.entries.items():
            branch = self._branches[child]
            if branch not in kept and isinstance(branch.content, Listing):
                listings.append(branch.content.take(entries))
        listing = side_by_side(listings)
        keys: dict[Key, Ints] = {
            branch.node: joined.entries[branch.node] for branch in reversed(kept)
        }
        listing = replace(listing, keys={**keys, OUT: out, **listing.keys})
        if view is None:
            return replace(listing, weights=rows.count)
        return replace(listing, sums=(self._ring.powers(summed), rows.products[ONE.name, ONE.name]))

    def _add_root(self, total: Total, joined: Joined, share: Share | None) -> None:
        """Any thread may call this."""
        folds = np.zeros(joined.rows.size, np.int64)
        unlabelled = 0.0
        if joined.cell is not None:
            folds = _FOLDS.take(joined.cell)
            if self._ring.features.weight is None and (left := folds == NO_LABEL).any():
                unlabelled = float(joined.counts[left].sum())
                joined, folds = joined.take(np.flatnonzero(~left)), folds[~left]
        more = [] if share is None else share.sides[1:]
        if joined.origin is not None:
            more = [side.through(joined.origin) for side in more]
        listing = self._listing(self.tree.root, joined, folds, self._kept, more)
        with self._lock:
            self.unlabelled += unlabelled
            self._waiting.append(listing)
            if sum(each.values for each in self._waiting) < self._most:
                return
            full, self._waiting = self._waiting, []
        self._flush(total, full)

    def _flush(self, total: Total, listings: list[Listing]) -> None:
        if listings:
            rows = end_to_end(listings)
            listings.clear()
            eliminate(self._ring, rows, self._kept, total)


def _invalid(rows: NodeRows) -> IndexedBlocks:
    variables = np.array([invalid_variable(slot) for slot in rows.invalid])
    if not len(variables):
        return IndexedBlocks([], rows.size)
    flags = np.column_stack(list(rows.invalid.values())).astype(float)
    return IndexedBlocks([DenseBlock("invalid", NUMBERS, variables, flags)], rows.size)


def _same_flags(node: Node, rows: NodeRows) -> dict[int, int]:
    """Numbers are often NULL together, as all are on the padded side of an outer join."""
    flags = {missing_position(slot) for slot in node.numbers if slot != node.weight}
    firsts: dict[bytes, int] = {}
    same = {
        variable: firsts.setdefault(np.packbits(block.data[:, i] != 0).tobytes(), variable)
        for block in rows.own.blocks
        if isinstance(block, DenseBlock)
        for i, variable in enumerate(block.positions.tolist())
        if variable in flags
    }
    return {variable: first for variable, first in same.items() if variable != first}

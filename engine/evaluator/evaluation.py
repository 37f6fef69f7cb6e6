"""Evaluating one join tree: load the nodes below the root, choose the root's passes, run them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from joinfit.engine.evaluator.accumulator import Accumulator, Share
from joinfit.engine.evaluator.blocks import Side
from joinfit.engine.evaluator.dependencies import Dependency, find_dependencies
from joinfit.engine.evaluator.levels import Levels
from joinfit.engine.evaluator.messages import Message, join
from joinfit.engine.evaluator.monomials import Monomials
from joinfit.engine.evaluator.ports import Upload
from joinfit.engine.evaluator.rows import Decoder, Rows, finite_sums
from joinfit.engine.evaluator.totals import Totals
from joinfit.errors import DataError
from joinfit.planner.factorise import Tree
from joinfit.planner.features import Features, not_finite
from joinfit.planner.node import Node
from joinfit.planner.passes import Pass
from joinfit.planner.placement import below_root, for_root
from joinfit.planner.projection import Projection
from joinfit.planner.view_sql import ViewSql
from joinfit.sql.packing import Values, concatenate
from joinfit.sql.snapshot import Snapshot
from joinfit.sql.statement import Row, Statement


@dataclass(frozen=True)
class Setting:
    """What the trees of one query share."""

    snapshot: Snapshot
    features: Features
    levels: Sequence[Levels]
    execution: str
    memory_limit: int


class Evaluation:
    """Making one reads all but the root, as the best plan for the root depends on the rest."""

    def __init__(self, tree: Tree, setting: Setting, shifts: dict[int, float]) -> None:
        self.tree = tree
        self.totals = Totals(setting.memory_limit)
        self.passes: dict[Node, list[Pass]] = {}
        self.dependencies: list[Dependency] = []
        self.messages: dict[Node, Message] = {}
        self.monomials: Monomials | None = None
        centres = {s: c for profile in tree.profiles.values() for s, c in profile.centres.items()}
        flags = {slot: 0.0 for product in tree.products for slot in product.presence}
        self.shifts = centres | shifts | flags
        self.projections = {
            node: Projection(node, tree.profiles[node]) for node in tree.root.walk()
        }
        self._setting = setting
        self._decoder = Decoder(setting.levels, self.shifts)

        # Monomials go over the root's rows many times, so then the client holds those too.
        held = [node for node in self.projections if node is not tree.root or tree.products]
        self._held = self._load(held)
        for node in reversed(held):
            if node is not tree.root:
                message = self.messages[node] = Message(
                    node, self._held.pop(node), self._below(node)
                )
                self.dependencies += find_dependencies(message.joined_sides, self.dependencies)
        self._skipped = {dependency.determined for dependency in self.dependencies}
        if not tree.products:
            self._plan_root()

    @property
    def statements(self) -> int:
        """How many are left to run."""
        return (
            0 if self.tree.products else sum(len(p.statements) for p in self.passes[self.tree.root])
        )

    def run(self, advance: Callable[[], None]) -> None:
        root = self.tree.root
        accumulator = Accumulator(self.totals, self.messages, self._skipped, self._refusal)
        if self.tree.products:
            joined = join(self._held[root], self._below(root))
            accumulator.add_root(joined)
            free = 1 + max(slot for node in self.projections for slot in node.numbers)
            self.monomials = Monomials(self.tree.products, self.shifts, free)
            self.monomials.add(self.totals, root, joined, self.messages, self._skipped)
        elif all(self.messages[child].size for child in root.children):
            work = []
            for each in self.passes[root]:
                add = partial(self._add_root, accumulator, each)
                work += [(s, self._consumer(each, add, advance)) for s in self._statements(each)]
            self._setting.snapshot.run(work)
        for node in root.walk():
            if node is not root:
                accumulator.descend(node)

    def _below(self, node: Node) -> dict[Node, Message]:
        return {child: self.messages[child] for child in node.children}

    def _load(self, nodes: Sequence[Node]) -> dict[Node, Rows]:
        setting = self._setting
        blocks: dict[Node, list[list[tuple[dict[str, Values], int]]]] = {node: [] for node in nodes}
        work = []
        for node in nodes:
            each = below_root(
                self.projections[node],
                self.shifts,
                setting.execution,
                setting.snapshot.max_connections,
            )
            self.passes[node] = [each]
            for statement in self._statements(each):
                # A list for each statement keeps the rows in one order, whichever ends first.
                own: list[tuple[dict[str, Values], int]] = []
                blocks[node].append(own)
                work.append((statement, self._consumer(each, partial(_keep, own))))
        setting.snapshot.run(work)

        loaded = {}
        for node in nodes:
            [each], projection = self.passes[node], self.projections[node]
            packing = each.packings[0]
            parts = [block for own in blocks.pop(node) for block in own] or [(packing.empty(), 0)]
            size = sum(count for _, count in parts)
            values = {
                f.name: concatenate([block.pop(f.name) for block, _ in parts])
                for f in packing.fields
            }
            if each.views:
                loaded[node] = self._decoder.groups(projection, each.views[0], values, size, False)
            else:
                loaded[node] = self._decoder.rows(projection, values, size, False)
        return loaded

    def _plan_root(self) -> None:
        setting, root = self._setting, self.tree.root
        projection = self.projections[root]
        uploads = [
            Upload(self.messages[child], projection, self._skipped, self._decoder.text_keys)
            for child in root.children
            if setting.execution != "client"
        ]
        self._uploads = {upload.port: upload for upload in uploads}
        self.passes[root] = for_root(
            projection,
            list(self._uploads),
            [block for upload in uploads for block in upload.blocks],
            self.shifts,
            setting.execution,
            setting.snapshot.max_connections,
        )

    def _statements(self, each: Pass) -> list[Statement]:
        arrays = [
            self._uploads[parameter.layout.port].array(parameter) for parameter in each.parameters
        ]
        return [Statement(sql, arrays, each.settings, each.portable) for sql in each.statements]

    def _consumer(
        self,
        each: Pass,
        use: Callable[[int, dict[str, Values], int], None],
        advance: Callable[[], None] = lambda: None,
    ) -> Callable[[Row], None]:
        def consume(row: Row) -> None:
            result, block, count, data = row
            values = each.packings[result].unpack(data)
            if each.views and result == len(each.views):
                self.shifts |= {int(name[1:]): float(v.data[0]) for name, v in values.items()}
            elif count:
                use(result, values, count)
            if result == block == 0:
                advance()

        return consume

    def _add_root(
        self,
        accumulator: Accumulator,
        each: Pass,
        result: int,
        values: dict[str, Values],
        size: int,
    ) -> None:
        root = self.tree.root
        projection = self.projections[root]
        if not each.views:
            rows = self._decoder.rows(projection, values, size, True)
            accumulator.add_root(join(rows, self._below(root)))
            return
        sql = each.views[result]
        rows, sides = self._with_children(
            sql, self._decoder.groups(projection, sql, values, size, True), values
        )
        nodes = {port: upload.message.node for port, upload in self._uploads.items()}
        keyed = {nodes[p]: self.messages[nodes[p]] for p in sql.view.ports if p in sql.view.keyed}
        pairs = [(u.name, v.name) for u, v in sql.view.pairs]
        marginals = [nodes[port] for port in sql.view.marginals]
        accumulator.add_root(join(rows, keyed), Share(pairs, marginals, sides))

    def _with_children(
        self, sql: ViewSql, rows: Rows, values: dict[str, Values]
    ) -> tuple[Rows, list[Side]]:
        """What a view's groups hold of the children that PostgreSQL looked up."""
        assert rows.count is not None
        means = [
            self._uploads[block.port].of_means(
                block, finite_sums(values, names) / rows.count[:, None]
            )
            for block, names in sql.sums.items()
            if block.port is not None
        ]
        sides, cell = [Side(list(means), rows.size)], rows.cell
        for port, upload in self._uploads.items():
            if port in sql.view.keyed:
                continue
            examples = values[sql.classes[port]].data if port in sql.classes else None
            if examples is not None:
                sides += upload.of_classes(
                    [b for b in sql.view.classes if b.port is port], examples
                )
            if (cells := upload.message.cell) is not None:
                bits = np.full(rows.size, cells[0]) if examples is None else cells.take(examples)
                cell = bits if cell is None else cell | bits
        return replace(rows, cell=cell), sides

    def _refusal(self, slot: int) -> DataError:
        for product in self.tree.products:
            if any(slot in term for term in product.terms):
                slot = product.slot
        return not_finite(self._setting.features.numbers[slot])


def _keep(
    blocks: list[tuple[dict[str, Values], int]], _: int, values: dict[str, Values], count: int
) -> None:
    blocks.append((values, count))

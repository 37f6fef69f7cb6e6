"""Running a pass, and handing on its blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from joinfit.engine.join.levels import Levels
from joinfit.planner.emit.projection import Projection
from joinfit.planner.features.roles import Features
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.sql.packing import Values, end_to_end
from joinfit.sql.parallel import ReadTask
from joinfit.sql.snapshot import Snapshot
from joinfit.sql.statement import Binary, BinaryStatement, Row

# A full block has 8 MB of values, and about eight copies exist while it is received and decoded.
# With less memory than this for each connection, blocks shrink to stay within a quarter of it.
_FULL_BLOCKS_MEMORY = 256 << 20

# Takes the number of a view, the fields of a block, and its count of rows.
Use = Callable[[int, dict[str, Values], int], None]


@dataclass(frozen=True)
class ScanContext:
    """What the trees of one query share."""

    snapshot: Snapshot
    features: Features
    levels: Sequence[Levels]
    execution: str
    memory_limit: int

    def projections(self, tree: JoinTree) -> list[Projection]:
        """Return the fields to read of each node, the root's first, in blocks that fit."""
        scale = self.memory_limit / self.snapshot.max_connections / _FULL_BLOCKS_MEMORY
        scale = min(max(scale, 1 / 16), 1)
        return [Projection(node, tree.profiles[node], scale) for node in tree.root.walk()]


def task(
    each: NodeScan,
    queries: Sequence[str],
    use: Use,
    shifts: dict[int, float],
    arrays: Sequence[Binary] = (),
    advance: Callable[[], None] = lambda: None,
) -> ReadTask:
    """One of a pass's statements. Any shifts that it chooses go into `shifts`."""
    sql, *slices = queries
    waiting: list[Row] = []

    def consume(row: Row) -> None:
        result, block, count, data = row
        if slices:
            waiting.append(row)
            if len(waiting) < len(queries):
                return
            count, data = sum(own[2] for own in waiting), end_to_end([own[3] for own in waiting])
            waiting.clear()
        values = each.packings[result].unpack(data)
        if each.views and result == len(each.views):
            shifts.update({int(name[1:]): float(value.data[0]) for name, value in values.items()})
        elif count:
            use(result, values, count)
        if result == block == 0:
            advance()

    return BinaryStatement(sql, arrays, each.settings, each.portable, slices), consume

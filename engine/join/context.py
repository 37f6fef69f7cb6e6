"""The state that is shared by the scans of a query's join trees, one for each UNION ALL branch."""

from collections.abc import Sequence
from dataclasses import dataclass

from joinfit.engine.join.levels import Levels
from joinfit.planner.emit.projection import Projection
from joinfit.planner.features.roles import Features
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.sql.snapshot import Snapshot

# Rows arrive in blocks. A full one has 8 MB, and about eight copies exist while it is decoded.
# With less memory than this for each connection, blocks shrink to stay within a quarter of it.
_FULL_BLOCKS_MEMORY = 256 << 20
_SMALLEST_BLOCK_SCALE = 1 / 16


@dataclass(frozen=True)
class ScanContext:
    """The snapshot to read in, the features to read, and the limits to keep to."""

    snapshot: Snapshot
    features: Features
    levels: Sequence[Levels]  # for each of `features.coded`; all the trees use the same codes
    execution: str  # who sums the rows: 'database', 'client', or 'auto' for the cheaper
    memory_limit: int

    @property
    def connections(self) -> int:
        """How many connections may read at once."""
        return self.snapshot.max_connections

    def projections(self, tree: JoinTree) -> list[Projection]:
        """Return the fields to read of each node, parents first, in blocks that fit in memory."""
        scale = self.memory_limit / self.connections / _FULL_BLOCKS_MEMORY
        scale = min(max(scale, _SMALLEST_BLOCK_SCALE), 1)
        return [Projection(node, tree.profiles[node], scale) for node in tree.root.walk()]

"""Ask the server about nodes while a join tree is being built."""

from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes, is_unique
from joinfit.planner.tree.node import Node


class NodeFacts:
    """The sizes and keys of nodes.

    Whenever some relations are merged into one node, all the nodes are made anew. So the answers
    are kept by their SQL, and no question is asked twice.
    """

    def __init__(self, server: ServerProbes) -> None:
        self._server = server
        self._estimates: dict[str, float] = {}
        self._row_limits: dict[frozenset[str], float] = {}
        self._uniqueness: dict[str, bool] = {}

    def estimate_rows(self, nodes: list[Node]) -> None:
        """Set the `rows` of each node. Foreign partitions have been counted already."""
        queries = {node: node.select(SqlText()).sql for node in nodes}
        new = [query for query in queries.values() if query not in self._estimates]
        self._estimates |= zip(new, self._server.estimate_rows(new), strict=True)
        for node, query in queries.items():
            counts = [source.partitions.rows for source in node.sources if source.partitions]
            rows = max(counts, default=0) or self._estimates[query]
            node.rows = min(rows, self._row_limits.get(node.aliases, rows))

    def limit_rows(self, aliases: frozenset[str], rows: float) -> None:
        """Note that a later node of just these relations will have at most this many rows."""
        self._row_limits[aliases] = rows

    def is_unique(self, node: Node, variables: tuple[int, ...]) -> bool:
        """Say whether a node has each value of these variables once, by a constraint or a scan."""
        if node.unique_on(variables):
            return True
        filters = [condition for condition in node.conditions if condition.aliases <= node.aliases]
        keys = Node(node.sources, filters, lookups=node.lookups).select(node.key_list(variables))
        if keys.sql not in self._uniqueness:
            self._uniqueness[keys.sql] = is_unique(self._server, keys.sql, len(variables))
        return self._uniqueness[keys.sql]

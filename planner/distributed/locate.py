"""Find the partitions of a foreign table that can be summed one by one, each on its own server.

postgres_fdw keeps one REPEATABLE READ transaction on each server until ours ends. So every scan
on this connection sees the same rows of a shard, provided that they are those of a real table.
"""

from joinfit.planner.bind.query import Partitions, Query, Source
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.probes import ServerProbes
from joinfit.planner.tree.node import Node
from joinfit.sql.catalog import TableInfo

ALL_PRUNED = "every partition is pruned"


def locate_foreign_sources(query: Query, server: ServerProbes) -> None:
    """Set `partitions` on each foreign table in FROM that can be summed on its shards.

    For any other foreign table, set `gathered` to the reason why its rows must be fetched.
    """
    for source in query.sources:
        table = source.relations[0].table
        if table and table.remote and len(source.relations) == 1:
            obstacle = query.indivisible or source.reason
            source.gathered = obstacle or _find_partitions(source, table, query, server)


def _find_partitions(
    source: Source, table: TableInfo, query: Query, server: ServerProbes
) -> str | None:
    """Set a source's `partitions`, or return the reason why they cannot be read one by one."""
    filters = [
        condition
        for condition in query.filters
        if condition.aliases == source.aliases and source.on is None and not condition.has_subquery
    ]
    scanned = server.scanned(Node([source], filters).select(SqlText()).sql)
    members = [m for m in server.members(table) if (m.schema, m.name) in scanned]
    if not members:
        return ALL_PRUNED
    if len(members) < len(scanned):
        return "a partition has just been attached"
    for member in members:
        if member.obstacle:
            return member.obstacle
    rows = server.count_rows(members)
    if rows is None:
        return "a foreign table stands for a view, or hides its ctid"
    columns = server.describe(f"SELECT * FROM {source.text.sql}", check=False)
    source.partitions = Partitions(members, rows, {column.name: column for column in columns})
    # Its rows are now known to be repeatable, though only on this connection.
    source.text = source.text.trusted(Stability.SESSION).marked(Stability.SESSION)
    return None

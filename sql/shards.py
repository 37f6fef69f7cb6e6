"""Read what a coordinator knows about the tables that it keeps on other servers.

The *coordinator* is the server that joinfit is connected to. The tables are Citus tables, and
partitioned tables with postgres_fdw partitions.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from psycopg import ProgrammingError

from joinfit.sql.snapshot import Snapshot

Plan = dict[str, Any]  # a node of EXPLAIN (FORMAT JSON)

# In a transaction block Citus keeps each shard on the connection that first read it, and so in
# that connection's snapshot. It then opens no more connections, so slow start is turned off.
# It refuses a transaction that reads the coordinator's shards both with and without a connection.
_CITUS_SETTINGS = """
SELECT set_config('citus.select_opens_transaction_block', 'on', true),
       set_config('citus.task_assignment_policy', 'greedy', true),
       set_config('citus.executor_slow_start_interval', '0', true),
       set_config('citus.enable_local_execution', 'off', true)
"""
_CITUS_TABLES = """
SELECT logicalrelid::oid, (SELECT count(*) FROM pg_dist_shard WHERE logicalrelid = p.logicalrelid),
       (SELECT coalesce(sum(citus_relation_size(relid)), 0) / current_setting('block_size')::int
        FROM (SELECT logicalrelid UNION SELECT relid FROM pg_partition_tree(logicalrelid)) t (relid)
        WHERE partmethod <> 'n')::int8,
       repmodel = 't',
       CASE WHEN partmethod <> 'n' THEN column_to_column_name(logicalrelid, partkey) END
FROM pg_dist_partition p WHERE logicalrelid = ANY ('{%s}'::oid[])
"""
# A partition has neither its parent's grants nor its policies.
_MEMBERS = """
WITH RECURSIVE family (oid) AS (
  SELECT %(oid)d::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
SELECT nspname::text, relname::text, format('%%I.%%I', nspname, relname), relkind = 'f', CASE
  WHEN row_security_active(%(oid)d::oid) OR row_security_active(c.oid)
    THEN 'row-level security applies to it'
  WHEN NOT has_table_privilege(%(oid)d::oid, 'SELECT')
    THEN 'this role may read only some of its columns'
  WHEN NOT (has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'))
    THEN format('this role may not SELECT from %%I.%%I itself', nspname, relname)
  WHEN relkind = 'f' AND proname IS DISTINCT FROM 'postgres_fdw_handler'
    THEN format('%%I does not use postgres_fdw', relname) END
FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN pg_foreign_table ON ftrelid = c.oid LEFT JOIN pg_foreign_server s ON s.oid = ftserver
LEFT JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw LEFT JOIN pg_proc p ON p.oid = fdwhandler
WHERE relkind <> 'p' ORDER BY 1, 2
"""


@dataclass(frozen=True)
class Member:
    """A table that stores some rows of a partitioned or inherited table."""

    schema: str
    name: str
    sql: str  # its qualified and quoted name
    foreign: bool
    obstacle: str | None  # why it must be read through its parent, if it must


def citus_tables(snapshot: Snapshot, oids: Collection[int]) -> dict[int, dict[str, Any]]:
    """Return the extra `TableInfo` fields of those tables that Citus manages, by OID.

    A reference table is given a size of 0 pages.
    """
    _, rows = snapshot.results([_CITUS_SETTINGS, _CITUS_TABLES % ",".join(map(str, oids))])
    names = ("shards", "pages", "reference", "distributed_by")
    return {oid: dict(zip(names, facts, strict=True)) for oid, *facts in rows}


def members(snapshot: Snapshot, oid: int) -> list[Member]:
    """Return the tables that store a table's rows: its partitions, or it and its children."""
    return [Member(*row) for row in snapshot.rows(_MEMBERS % {"oid": oid})]


def count_rows(snapshot: Snapshot, tables: Sequence[Member]) -> int | None:
    """Count the rows of these tables together.

    Return None if one is a foreign table over a view, which has no ctid and may give other rows
    each time that it is read.
    """
    counts = " UNION ALL ".join(f"SELECT count(ctid) FROM ONLY {table.sql}" for table in tables)
    try:
        _, rows, _ = snapshot.results(["SAVEPOINT counting", counts, "RELEASE counting"])
    except ProgrammingError:
        snapshot.results(["ROLLBACK TO counting", "RELEASE counting"])
        return None
    return sum(count for (count,) in rows)


def expected_rows(plan: Plan) -> float:
    """Return a plan's estimate of its rows.

    Citus reports a constant for its own node, so that estimate is scaled up from one shard's plan.
    """
    job = plan.get("Distributed Query", {}).get("Job", {})
    for task in job.get("Tasks", ()):
        return float(job["Task Count"] * task["Remote Plan"][0][0]["Plan"]["Plan Rows"])
    return float(plan["Plan Rows"])


def steps(plan: Plan) -> Iterator[Plan]:
    """Yield every node of a plan, parents first."""
    yield plan
    for child in plan.get("Plans", ()):
        yield from steps(child)

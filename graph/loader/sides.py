"""Telling from the catalog that an edge's two ends name different things."""

from joinfit.graph.loader.ids import comparable
from joinfit.sql.describe import Column
from joinfit.sql.snapshot import Snapshot

# A column, and every column that its foreign keys lead to. Each row holds the name, whether
# a foreign key led there, and whether it is its table's whole primary key.
_REFERENTS = """
WITH RECURSIVE link AS (
    SELECT conrelid, here, confrelid, there
    FROM pg_catalog.pg_constraint, unnest(conkey, confkey) k (here, there) WHERE contype = 'f'
), chain (relation, attribute) AS (
    SELECT {table}::oid, {attnum}::int2
    UNION
    SELECT confrelid, there FROM chain JOIN link ON (conrelid, here) = (relation, attribute)
)
SELECT relation::regclass::text || '.' || quote_ident(attname),
       (relation, attribute) <> ({table}::oid, {attnum}::int2),
       EXISTS (SELECT FROM pg_catalog.pg_constraint
               WHERE conrelid = relation AND contype = 'p' AND conkey = ARRAY[attribute])
FROM chain
JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (relation, attribute)
JOIN pg_catalog.pg_class c ON c.oid = relation AND relkind IN ('r', 'p') AND NOT (
    relispartition AND relation <> {table}::oid)
ORDER BY 1
"""


def why_bipartite(snapshot: Snapshot, a: Column, b: Column) -> str | None:
    """The evidence that the ends are of two kinds, if there is any."""
    if not comparable(a, b):
        return f"{a.name} is {a.type_sql} and {b.name} is {b.type_sql}"
    reach = [snapshot.rows(_REFERENTS.format(table=c.table_oid, attnum=c.attnum)) for c in (a, b)]
    if not all(reach) or {row[0] for row in reach[0]} & {row[0] for row in reach[1]}:
        return None  # an end is an expression or a view's column, or both lead to one key
    for column, other, keys in ((a, b, reach[0]), (b, a, reach[1])):
        if targets := [key for key, followed, _ in keys if followed]:
            return f"{column.name} refers to {targets[0]} and {other.name} does not"
    if all(is_key for [(_, _, is_key)] in reach):
        return f"{reach[0][0][0]} and {reach[1][0][0]} are the keys of different tables"
    return None

"""Detect the concurrent changes that a snapshot does not hide.

PostgreSQL reads its own catalogs outside a transaction's snapshot. So if a partition is attached, a
function replaced or a schema renamed while we read, the later statements see the change and the
earlier ones did not. TRUNCATE and table rewrites ignore snapshots too.

A SELECT from a catalog does obey the snapshot. Listing the newest catalog rows just before and just
after the transaction ends therefore shows what changed while it ran.
"""

from collections.abc import Callable, Iterable, Sequence

from joinfit.sql.pipeline import Row
from joinfit.sql.quoting import literal

FIRST_USER_OID = 16384

# Each relation that this transaction has opened. One that the snapshot lacks has a NULL `replaced`.
# One that was truncated or rewritten has a row in pg_class that names a file no longer its own.
_OPENED_RELATIONS = """
SELECT DISTINCT l.relation, c.relname::text, CASE WHEN c.oid IS NOT NULL THEN
    c.relkind IN ('r', 'm') AND c.relfilenode NOT IN (0, pg_relation_filenode(c.oid))
    END AS replaced
FROM pg_catalog.pg_lock_status() l LEFT JOIN pg_catalog.pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation'
"""

# The catalogs that can change the meaning of a query without waiting for its locks.
_RECENT_DEFINITIONS = f"""
SELECT catalog::regclass::oid, object, version::text FROM (
    SELECT 'pg_catalog.pg_class', inhparent, xmin FROM pg_catalog.pg_inherits
    UNION ALL SELECT 'pg_catalog.pg_proc', oid, xmin FROM pg_catalog.pg_proc
              WHERE oid >= {FIRST_USER_OID}
    UNION ALL SELECT 'pg_catalog.pg_namespace', oid, xmin FROM pg_catalog.pg_namespace
    UNION ALL SELECT 'pg_catalog.pg_type', enumtypid, xmin FROM pg_catalog.pg_enum
) definition (catalog, object, version)
WHERE age(version) <= age({{horizon}}::xid)
"""

# Which of the changed objects the queries use. PostgreSQL does not record what a function's body
# calls, so functions and operators are found by their names in the text.
_CHANGED_AND_USED = rf"""
WITH RECURSIVE callable (catalog, object, pattern) AS (
    SELECT tableoid, oid,
           $$(^|\W)$$ || regexp_replace(proname, $$\W$$, $$\\\&$$, 'g') || $$"?\s*\($$
    FROM pg_catalog.pg_proc WHERE oid >= {FIRST_USER_OID}
    UNION ALL SELECT tableoid, oid, regexp_replace(oprname, $$\W$$, $$\\\&$$, 'g')
    FROM pg_catalog.pg_operator WHERE oid >= {FIRST_USER_OID}
), used (catalog, object) AS (
    SELECT tableoid, oid FROM pg_catalog.pg_class WHERE oid = ANY ({{opened}}) AND relkind <> 'i'
    UNION SELECT tableoid, oid FROM pg_catalog.pg_rewrite WHERE ev_class = ANY ({{opened}})
    UNION SELECT tableoid, oid FROM pg_catalog.pg_policy WHERE polrelid = ANY ({{opened}})
    UNION SELECT catalog, object FROM callable WHERE {{queries}} ~* pattern
    UNION SELECT needed.* FROM used, LATERAL (
        SELECT refclassid, refobjid FROM pg_catalog.pg_depend
        WHERE (classid, objid) = (used.catalog, used.object)
          AND refclassid <> 'pg_catalog.pg_class'::regclass
        UNION ALL
        SELECT callable.catalog, callable.object FROM pg_catalog.pg_proc caller, callable
        WHERE (caller.tableoid, caller.oid) = (used.catalog, used.object)
          AND caller.probin IS NULL AND caller.prosrc ~* pattern) needed
)
SELECT pg_describe_object(catalog, object, 0) FROM used
WHERE (catalog, object) IN (SELECT * FROM unnest({{catalogs}}, {{objects}}))
LIMIT 1
"""
_PG_CLASS = 1259  # its OID on every server


def end_and_find_change(
    ask: Callable[[Sequence[str]], list[list[Row]]], horizon: str, queries: Iterable[str]
) -> str | None:
    """End a snapshot's transaction, and name something that it used and that changed meanwhile.

    `ask` runs statements in one round trip. `horizon` is the oldest transaction that the snapshot
    could not see, and `queries` are the user's. A second round trip is needed only if a definition
    has changed somewhere in the database.
    """
    recent = _RECENT_DEFINITIONS.format(horizon=literal(horizon))
    opened, before, _, after = ask([_OPENED_RELATIONS, recent, "ROLLBACK", recent])
    for _, name, replaced in opened:
        if replaced:
            return f"table {name}"
    changed = [(catalog, oid) for catalog, oid, _ in set(after) - set(before)]
    changed += [(_PG_CLASS, oid) for oid, _, replaced in opened if replaced is None]
    if not changed:
        return None
    question = _CHANGED_AND_USED.format(
        opened=_oids(oid for oid, *_ in opened),
        queries=literal("\n".join(queries)),
        catalogs=_oids(catalog for catalog, _ in changed),
        objects=_oids(oid for _, oid in changed),
    )
    # The estimate for a recursive query is so high that it would be compiled, for nothing.
    _, _, used, _ = ask(["BEGIN", "SET LOCAL jit = off", question, "ROLLBACK"])
    return str(used[0][0]) if used else None


def _oids(oids: Iterable[int]) -> str:
    return f"'{{{','.join(map(str, oids))}}}'::oid[]"

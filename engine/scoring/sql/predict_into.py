"""Save a scoring SELECT's rows in a table, in one transaction, without their leaving the server."""

import secrets

from joinfit.engine.scoring.sql.select import ScoringSelect
from joinfit.errors import QueryError
from joinfit.sql.connection import Connection
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.statement import ALL_DIGITS, binary_cursor
from joinfit.sql.transactions import writing

MODES = ("create", "append", "replace")

# Writers of one table take turns. The lock is on the name, since the table may not exist yet.
# Appending to a table that exists needs no turn.
_LOCK_NAME = """
SELECT pg_advisory_xact_lock(hashtext('joinfit.predict_into'), hashtext(format('%%I.%%I', coalesce(
    (SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
     WHERE c.oid = to_regclass(%(name)s)),
    %(schema)s::name, current_schema(), ''), %(table)s::name)))
WHERE %(mode)s <> 'append' OR to_regclass(%(name)s) IS NULL
"""
# Gives a table's schema, and whether it is plain: ours alone, with no grant, constraint, comment or
# dependent object. The columns of a plain table may be changed without anyone's losing anything.
_FIND_TABLE = """
SELECT relnamespace::regnamespace::text,
       relkind = 'r' AND relpersistence = 'p' AND reltablespace = 0 AND reloptions IS NULL
       AND relowner = quote_ident(current_user)::regrole AND relacl IS NULL AND NOT relrowsecurity
       AND has_schema_privilege(relnamespace, 'CREATE')
       AND NOT EXISTS (SELECT FROM pg_default_acl WHERE defaclrole = relowner)
       AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
       AND NOT EXISTS (SELECT FROM pg_description WHERE (objoid, classoid) = (c.oid, c.tableoid))
       AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
                       AND (attacl IS NOT NULL OR attnotnull))
       AND NOT EXISTS (SELECT FROM pg_depend WHERE deptype <> 'i'
                       AND (refclassid, refobjid) = (c.tableoid, c.oid))
FROM pg_class c WHERE oid = to_regclass(%s)
"""
# Why DELETE would remove more than the table's rows, or fewer.
_OBSTACLES_TO_DELETE = """
WITH RECURSIVE family (oid) AS (
    SELECT %(name)s::regclass::oid
    UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
SELECT format('a foreign key of table %%s refers to it', conrelid::regclass) FROM pg_constraint
WHERE confrelid IN (TABLE family) AND conrelid NOT IN (TABLE family)
UNION ALL SELECT 'row-level security may hide some of them from this role'
WHERE row_security_active(%(name)s::regclass)
UNION ALL SELECT 'it is not a table' FROM pg_class
WHERE oid = %(name)s::regclass AND relkind NOT IN ('r', 'p', 'f')
"""
_COLUMN_DEFINITIONS = """
SELECT attname::text, format_type(atttypid, atttypmod)
       || coalesce(' COLLATE ' || nullif(attcollation, 0)::regcollation, '')
FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_INTEGER_OIDS = (20, 21, 23)  # int8, int2 and int4


def write_scores(connection: Connection, table: str, select: ScoringSelect, mode: str) -> int:
    """Create, append to or replace a table, and return the number of rows written.

    `table` is read as SQL reads a name, with or without a schema.
    """
    with writing(connection):
        settings = ALL_DIGITS if select.is_worth_jit else f"{ALL_DIGITS}; SET LOCAL jit = off"
        _execute(connection, settings)
        [(parts,)] = connection.execute("SELECT parse_ident(%s)", (table,))
        name = ".".join(map(identifier, parts))
        schema = parts[-2] if len(parts) > 1 else None
        connection.execute(
            _LOCK_NAME, {"name": name, "schema": schema, "table": parts[-1], "mode": mode}
        )
        found = connection.execute(_FIND_TABLE, (name,)).fetchone()
        if found is None:
            return _execute_select(connection, f"CREATE TABLE {name} AS", select)
        if mode == "create":
            raise QueryError(f"table {table} exists: give mode='append' or mode='replace'", "42P07")
        if mode == "replace":
            return _replace(connection, name, select, *found)
        _check_columns(connection, name, select)
        return _execute_select(connection, _insert_into(name, select), select)


def _replace(
    connection: Connection, name: str, select: ScoringSelect, schema: str, is_plain: bool
) -> int:
    """Delete the old rows and insert the new, so that every reader sees one set or the other.

    TRUNCATE, or swapping in a new table, would be faster. But a transaction whose snapshot is
    older would then read the table as empty.
    """
    if obstacle := connection.execute(_OBSTACLES_TO_DELETE, {"name": name}).fetchone():
        raise QueryError(f"the rows of {name} cannot be replaced, because {obstacle[0]}")
    if not is_plain:
        _check_columns(connection, name, select)
    # The scores are staged first, because the query may read the old rows.
    staging_schema, persistence = (schema, "UNLOGGED") if is_plain else ("pg_temp", "TEMP")
    staged = f"{staging_schema}.joinfit_{secrets.token_hex(8)}"
    rows = _execute_select(connection, f"CREATE {persistence} TABLE {staged} AS", select)
    _execute(connection, f"DELETE FROM {name}")
    if is_plain:
        _match_columns(connection, name, staged, select)
    _execute(connection, f"{_insert_into(name, select)} TABLE {staged}; DROP TABLE {staged}")
    return rows


def _match_columns(connection: Connection, name: str, staged: str, select: ScoringSelect) -> None:
    """Give a plain table the columns of `staged`. Those that it has already keep their places.

    A column of another type is dropped and added again. ALTER TYPE would rewrite the table, and
    so hide its rows from older snapshots.
    """
    old = connection.execute(_COLUMN_DEFINITIONS, (name,)).fetchall()
    new = connection.execute(_COLUMN_DEFINITIONS, (staged,)).fetchall()
    changes = [f"DROP {identifier(column[0])}" for column in old if column not in new]
    changes += [f"ADD {identifier(column[0])} {column[1]}" for column in new if column not in old]
    if not changes:
        return
    _execute(connection, f"LOCK {name}")
    [(_, still_plain)] = connection.execute(_FIND_TABLE, (name,))
    if still_plain:
        _execute(connection, f"ALTER TABLE {name} {', '.join(changes)}")
    else:
        _check_columns(connection, name, select)


def _insert_into(name: str, select: ScoringSelect) -> str:
    return f"INSERT INTO {name} ({', '.join(map(identifier, select.columns))})"


def _check_columns(connection: Connection, name: str, select: ScoringSelect) -> None:
    """Refuse a table that lacks one of the SELECT's columns, or that would round its scores."""
    types: dict[str, int] = dict(
        connection.execute(
            f"SELECT attname::text, atttypid FROM pg_attribute WHERE attrelid = {literal(name)}"
            "::regclass AND NOT attisdropped".encode()
        ).fetchall()
    )
    for column in select.columns:
        if column not in types:
            raise QueryError(f'table {name} has no column "{column}": add it, or drop the table')
        if column in select.float_columns and types[column] in _INTEGER_OIDS:
            raise QueryError(f'column "{column}" of {name} is an integer, and would round scores')


def _execute_select(connection: Connection, prefix: str, select: ScoringSelect) -> int:
    statement = f"{prefix}\n{select.sql}".encode()
    return binary_cursor(connection).execute(statement, select.parameters).rowcount


def _execute(connection: Connection, statement: str) -> None:
    connection.execute(statement.encode())

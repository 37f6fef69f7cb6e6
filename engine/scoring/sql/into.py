"""Writing a SELECT's rows to a table, in one transaction on the server."""

import secrets

from joinfit.engine.scoring.sql.select import Select
from joinfit.errors import QueryError
from joinfit.sql.connection import Connection
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.statement import ALL_DIGITS, binary_cursor
from joinfit.sql.transactions import writing

MODES = ("create", "append", "replace")

# Writers of one table take turns. The lock is on the name, since the table may not exist yet.
# Appending to a table that exists needs no turn.
_TAKE_TURN = """
SELECT pg_advisory_xact_lock(hashtext('joinfit.predict_into'), hashtext(format('%%I.%%I', coalesce(
    (SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
     WHERE c.oid = to_regclass(%(name)s)),
    %(schema)s::name, current_schema(), ''), %(table)s::name)))
WHERE %(mode)s <> 'append' OR to_regclass(%(name)s) IS NULL
"""
# A table is bare if it is ours alone and nothing hangs on it, so that its columns may be changed.
_LOOK_UP = """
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
_CANNOT_EMPTY = """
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
_INTEGERS = (20, 21, 23)


def write(connection: Connection, table: str, select: Select, mode: str) -> int:
    """Gives the number of rows. `table` is read as SQL reads a name, with or without a schema."""
    with writing(connection):
        _run(connection, ALL_DIGITS if select.short else f"{ALL_DIGITS}; SET LOCAL jit = off")
        [(parts,)] = connection.execute("SELECT parse_ident(%s)", (table,))
        name = ".".join(map(identifier, parts))
        schema = parts[-2] if len(parts) > 1 else None
        connection.execute(
            _TAKE_TURN, {"name": name, "schema": schema, "table": parts[-1], "mode": mode}
        )
        found = connection.execute(_LOOK_UP, (name,)).fetchone()
        if found is None:
            return _score(connection, f"CREATE TABLE {name} AS", select)
        if mode == "create":
            raise QueryError(f"table {table} exists: give mode='append' or mode='replace'", "42P07")
        if mode == "replace":
            return _replace(connection, name, select, *found)
        _check_columns(connection, name, select)
        return _score(connection, _insert_into(name, select), select)


def _replace(connection: Connection, name: str, select: Select, schema: str, bare: bool) -> int:
    """Delete the old rows and insert the new, so that every reader sees one set or the other.

    TRUNCATE, or swapping in a new table, would be faster. But a transaction whose snapshot is
    older would then read the table as empty.
    """
    if obstacle := connection.execute(_CANNOT_EMPTY, {"name": name}).fetchone():
        raise QueryError(f"the rows of {name} cannot be replaced, because {obstacle[0]}")
    if not bare:
        _check_columns(connection, name, select)
    # The scores are staged first, because the query may read the old rows.
    staged = f"{schema if bare else 'pg_temp'}.joinfit_{secrets.token_hex(8)}"
    rows = _score(connection, f"CREATE {'UNLOGGED' if bare else 'TEMP'} TABLE {staged} AS", select)
    _run(connection, f"DELETE FROM {name}")
    if bare:
        _match_columns(connection, name, staged, select)
    _run(connection, f"{_insert_into(name, select)} TABLE {staged}; DROP TABLE {staged}")
    return rows


def _match_columns(connection: Connection, name: str, staged: str, select: Select) -> None:
    """Give a bare table the columns of `staged`. Those that it has already keep their places.

    A column of another type is dropped and added again. ALTER TYPE would rewrite the table, and
    so hide its rows from older snapshots.
    """
    old = connection.execute(_COLUMN_DEFINITIONS, (name,)).fetchall()
    new = connection.execute(_COLUMN_DEFINITIONS, (staged,)).fetchall()
    changes = [f"DROP {identifier(column[0])}" for column in old if column not in new]
    changes += [f"ADD {identifier(column[0])} {column[1]}" for column in new if column not in old]
    if not changes:
        return
    _run(connection, f"LOCK {name}")
    [(_, still_bare)] = connection.execute(_LOOK_UP, (name,))
    if still_bare:
        _run(connection, f"ALTER TABLE {name} {', '.join(changes)}")
    else:
        _check_columns(connection, name, select)


def _insert_into(name: str, select: Select) -> str:
    return f"INSERT INTO {name} ({', '.join(map(identifier, select.columns))})"


def _check_columns(connection: Connection, name: str, select: Select) -> None:
    types: dict[str, int] = dict(
        connection.execute(
            f"SELECT attname::text, atttypid FROM pg_attribute WHERE attrelid = {literal(name)}"
            "::regclass AND NOT attisdropped".encode()
        ).fetchall()
    )
    for column in select.columns:
        if column not in types:
            raise QueryError(f'table {name} has no column "{column}": add it, or drop the table')
        if column in select.reals and types[column] in _INTEGERS:
            raise QueryError(f'column "{column}" of {name} is an integer, and would round scores')


def _score(connection: Connection, into: str, select: Select) -> int:
    statement = f"{into}\n{select.sql}".encode()
    return binary_cursor(connection).execute(statement, select.parameters).rowcount


def _run(connection: Connection, statement: str) -> None:
    connection.execute(statement.encode())

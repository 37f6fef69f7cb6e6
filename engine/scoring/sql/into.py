"""Writing a SELECT's rows to a table, in one transaction on the server."""

import secrets

from joinfit.engine.scoring.sql.select import Select
from joinfit.errors import QueryError
from joinfit.sql.connection import Connection
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.statement import ALL_DIGITS, binary_cursor

MODES = ("create", "append", "replace")

# Whether a new table of the same name would lack nothing but the rows and columns of this one.
_IS_BARE = """
SELECT relnamespace::regnamespace::text, relname::text,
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
_INTEGERS = (20, 21, 23)


def write(connection: Connection, table: str, select: Select, mode: str) -> int:
    """Gives the number of rows. `table` is read as SQL reads a name, with or without a schema."""
    with connection.transaction():
        _run(connection, ALL_DIGITS if select.short else f"{ALL_DIGITS}; SET LOCAL jit = off")
        [(parts,)] = connection.execute("SELECT parse_ident(%s)", (table,))
        name = ".".join(map(identifier, parts))
        found = connection.execute(_IS_BARE, (name,)).fetchone()
        if found is None:
            return _score(connection, f"CREATE TABLE {name} AS", select)
        if mode == "create":
            raise QueryError(f"table {table} exists: give mode='append' or mode='replace'", "42P07")
        schema, own_name, bare = found
        insert = f"INSERT INTO {name} ({', '.join(map(identifier, select.columns))})"
        if mode == "append" or not bare:
            _check_columns(connection, name, select)
        if mode == "append":
            return _score(connection, insert, select)

        # The old rows stay readable while the new are scored, by the query itself too.
        staged = f"{schema if bare else 'pg_temp'}.joinfit_{secrets.token_hex(8)}"
        rows = _score(connection, f"CREATE TABLE {staged} AS", select)
        _run(connection, f"TRUNCATE {name}")
        if bare and connection.execute(_IS_BARE, (name,)).fetchall()[0][2]:
            _run(connection, f"DROP TABLE {name}")
            _run(connection, f"ALTER TABLE {staged} RENAME TO {identifier(own_name)}")
        else:
            _run(connection, f"{insert} TABLE {staged}")
            _run(connection, f"DROP TABLE {staged}")
        return rows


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

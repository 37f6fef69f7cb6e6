"""Have PostgreSQL validate a query and report its columns, without running it."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from joinfit.sql.pipeline import Command, Row
from joinfit.sql.snapshot import Snapshot

_TYPES = "SELECT oid, typname::text, format_type(oid, -1), typcategory::text FROM pg_type WHERE "
_FIXED_OIDS = 10_000  # below this, an OID means the same type on every server

# By type OID: the `type_name`, `type_sql` and `category` of a `Column`. The built-in types are read
# once for the process, and the others once for each snapshot.
_TypeNames = dict[int, tuple[str, str, str]]
_built_in: _TypeNames = {}
_user_defined: WeakKeyDictionary[Snapshot, _TypeNames] = WeakKeyDictionary()


@dataclass(frozen=True)
class Column:
    """A column of a query's result. A domain is reported as its base type."""

    name: str
    type_oid: int
    type_name: str  # as in pg_type: "int4", "_float8"
    type_sql: str  # as written in a cast that limits nothing: "integer", "bpchar"
    category: str  # pg_type.typcategory
    table_oid: int  # 0 unless the column comes straight from a table or view
    attnum: int  # its number in that table or view


def no_rows(query: str) -> str:
    """Wrap a query so that it keeps its columns, and PostgreSQL checks it but does not plan it."""
    return f"SELECT * FROM (SELECT * FROM (\n{query}\n) q OFFSET 0) q WHERE false"


def describe(snapshot: Snapshot, query: str, check: bool = True) -> list[Column]:
    """Return the columns of `query`. An invalid query raises the server's own error.

    With `check`, so does a query that this role may not run. The check is an EXPLAIN, because
    running even `no_rows(query)` would make Citus gather all the rows first.
    """
    columns, _ = _describe_with(snapshot, query, [_permission_check(query)] if check else [])
    return columns


def describe_and_ask(
    snapshot: Snapshot, query: str, question: str
) -> tuple[list[Column], list[Row]]:
    """Return the checked columns of `query` and the rows of `question`, in one round trip."""
    columns, [_, rows, *_] = _describe_with(snapshot, query, [_permission_check(query), question])
    return columns, rows


def describe_and_plan(snapshot: Snapshot, query: str) -> tuple[list[Column], dict[str, Any]]:
    """Return the columns of `query` and the top node of its plan, in one round trip."""
    explain = f"EXPLAIN (FORMAT JSON) SELECT * FROM (\n{query}\n) q"
    columns, [[(plans,)], *_] = _describe_with(snapshot, query, [explain])
    return columns, plans[0]["Plan"]


def _permission_check(query: str) -> str:
    return f"EXPLAIN (COSTS false) {no_rows(query)}"


def _describe_with(
    snapshot: Snapshot, query: str, statements: list[str]
) -> tuple[list[Column], list[list[Row]]]:
    """Describe a query, and run other statements in the same round trip."""
    commands: list[Command] = [(no_rows(query), None), *((sql, ()) for sql in statements)]
    first_use = not _built_in
    if first_use:
        commands.append((f"{_TYPES} oid < {_FIXED_OIDS}", ()))
    described, *results = snapshot.ask(commands)
    if first_use:
        _built_in.update({row[0]: row[1:] for row in results[-1]})

    user_defined = _user_defined.setdefault(snapshot, {})
    unknown = {oid for _, oid, _, _ in described} - _built_in.keys() - user_defined.keys()
    if unknown:
        found = snapshot.rows(f"{_TYPES} oid IN ({', '.join(map(str, unknown))})")
        user_defined.update({row[0]: row[1:] for row in found})
    columns = [
        Column(name, oid, *(_built_in.get(oid) or user_defined[oid]), table, attnum)
        for name, oid, table, attnum in described
    ]
    return columns, results


def built_in_column(name: str, type_oid: int) -> Column | None:
    """Make a column of a built-in type without asking the server. Return None for other types."""
    names = _built_in.get(type_oid)
    return Column(name, type_oid, *names, 0, 0) if names else None

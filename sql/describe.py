"""Having PostgreSQL validate a query and report its columns, without running it."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from joinfit.sql.pipeline import Command, Row
from joinfit.sql.snapshot import Snapshot

_TYPES = "SELECT oid, typname::text, format_type(oid, -1), typcategory::text FROM pg_type WHERE "
_FIXED_OIDS = 10_000  # below this, an OID means the same type on every server

Types = dict[int, tuple[str, str, str]]
_built_in: Types = {}
_others: WeakKeyDictionary[Snapshot, Types] = WeakKeyDictionary()


@dataclass(frozen=True)
class Column:
    """A result column. A domain is reported as its base type."""

    name: str
    type_oid: int
    type_name: str  # as in pg_type: "int4", "_float8"
    type_sql: str  # as written in a cast that limits nothing: "integer", "bpchar"
    category: str  # pg_type.typcategory
    table_oid: int  # 0 unless the column comes straight from a table or view
    attnum: int


def no_rows(query: str) -> str:
    """A query with the same columns, which PostgreSQL checks but does not even plan."""
    return f"SELECT * FROM (SELECT * FROM (\n{query}\n) q OFFSET 0) q WHERE false"


def describe(snapshot: Snapshot, query: str, check: bool = True) -> list[Column]:
    """The columns of `query`. An invalid one raises the server's own error.

    With `check`, so does one that this role may not run. Running even `no_rows` would have Citus
    gather all the rows first.
    """
    return _described(snapshot, query, [_checking(query)] * check)[0]


def describe_and_ask(
    snapshot: Snapshot, query: str, question: str
) -> tuple[list[Column], list[Row]]:
    """The same, checked, and the rows of another query, in one round trip."""
    columns, [_, rows, *_] = _described(snapshot, query, [_checking(query), question])
    return columns, rows


def describe_and_plan(snapshot: Snapshot, query: str) -> tuple[list[Column], dict[str, Any]]:
    """The columns of `query`, and the top step of its plan, in one round trip."""
    explain = f"EXPLAIN (FORMAT JSON) SELECT * FROM (\n{query}\n) q"
    columns, [[(plans,)], *_] = _described(snapshot, query, [explain])
    return columns, plans[0]["Plan"]


def _checking(query: str) -> str:
    return f"EXPLAIN (COSTS false) {no_rows(query)}"


def _described(
    snapshot: Snapshot, query: str, also: list[str]
) -> tuple[list[Column], list[list[Row]]]:
    commands: list[Command] = [(no_rows(query), None), *((sql, ()) for sql in also)]
    commands += [(f"{_TYPES} oid < {_FIXED_OIDS}", ())] * (first_use := not _built_in)
    columns, *rest = snapshot.ask(commands)
    if first_use:
        _built_in.update({row[0]: row[1:] for row in rest[-1]})
    others = _others.setdefault(snapshot, {})
    if unknown := {column[1] for column in columns} - _built_in.keys() - others.keys():
        found = snapshot.rows(f"{_TYPES} oid IN ({', '.join(map(str, unknown))})")
        others.update({row[0]: row[1:] for row in found})
    return [
        Column(name, oid, *(_built_in.get(oid) or others[oid]), table, attnum)
        for name, oid, table, attnum in columns
    ], rest


def built_in_column(name: str, type_oid: int) -> Column | None:
    """A column of this type, if that can be told without asking."""
    names = _built_in.get(type_oid)
    return Column(name, type_oid, *names, 0, 0) if names else None

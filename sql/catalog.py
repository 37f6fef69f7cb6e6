"""Read the facts that the planner needs from the server: tables, functions, types and estimates.

Each fact is read when it is first asked for, inside the snapshot that the training will read.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any, NamedTuple

from joinfit.sql import shards
from joinfit.sql.describe import Column, describe, describe_and_ask, no_rows
from joinfit.sql.quoting import literal
from joinfit.sql.snapshot import Snapshot
from joinfit.sql.statement import Row

_LOOK_UP = files("joinfit.sql").joinpath("catalog.sql").read_text(encoding="utf-8")
_MADE_BY = files("joinfit.sql").joinpath("materialised_views.sql").read_text(encoding="utf-8")


@dataclass(frozen=True)
class TableInfo:
    """What the catalog says about a table or a view, as the current role sees it."""

    oid: int
    name: str
    kind: str  # pg_class.relkind
    columns: dict[str, int]  # each column's type OID, by its name
    not_null: frozenset[str]
    primary_key: tuple[str, ...]  # empty unless this role may read it
    unique_keys: tuple[frozenset[str], ...]
    foreign_keys: frozenset[str]  # the columns of its single-column foreign keys
    pages: int  # its size, with all its partitions
    longest: int  # the pages of its longest partition
    remote: bool  # it is a foreign table, or one of its partitions is
    partitions: tuple[str, ...]
    temporary: bool
    row_security: bool
    nameable: bool  # this role may use its schema
    readable: bool  # this role may read the whole table, which reading ctid needs
    definition: str | None  # a view's SELECT
    barrier: bool  # it is a security_barrier view
    own_rights: bool  # the view reads its tables with this role's rights
    windowed_definition: str | None = None  # a materialised view's SELECT, if it has a window
    stored_calls: tuple[str, ...] = ()  # the SELECTs below a materialised view that read embeddings
    shards: int = 0  # the number of its Citus shards
    reference: bool = False  # it is a Citus reference table, so every worker has all of it
    distributed_by: str | None = None  # its Citus distribution column


@dataclass(frozen=True)
class Function:
    """What is known about all the functions and operators that share a name.

    Overloads are not resolved, so each flag is the cautious answer: `volatile` is true if any of
    them is volatile, and `built_in` only if all of them are built in.
    """

    volatile: bool
    stable: bool
    built_in: bool
    aggregate: bool
    returns_set: bool


class Catalog:
    """Answers the planner's questions about the database. Each call is a round trip or two."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.loose_collations = False  # whether the database has a nondeterministic collation
        self._plans: dict[str, shards.Plan] = {}
        self.tables: dict[str, TableInfo] = {}  # by the name as a query writes it
        self.functions: dict[str, Function] = {}
        self._asked_tables: set[str] = set()
        self._asked_functions: set[str] = set()

    def look_up(self, tables: Iterable[str], functions: Iterable[str]) -> None:
        """Read these tables and functions into `self.tables` and `self.functions`.

        Names that do not exist are left out. No name is asked for twice.
        """
        tables, functions = set(tables) - self._asked_tables, set(functions) - self._asked_functions
        if not (tables or functions):
            return
        [(found,)] = self._snapshot.rows(self._look_up_sql(tables, functions))
        self._remember(found)

    def describe_and_look_up(
        self, query: str, tables: Iterable[str], functions: Iterable[str]
    ) -> list[Column]:
        """Do `describe` and `look_up` in one round trip, and return the query's columns."""
        question = self._look_up_sql(set(tables), set(functions))
        columns, [(found,)] = describe_and_ask(self._snapshot, query, question)
        self._remember(found)
        return columns

    def _look_up_sql(self, tables: set[str], functions: set[str]) -> str:
        self._asked_tables |= tables
        self._asked_functions |= functions
        return _LOOK_UP.format(tables=_array(tables), functions=_array(functions))

    def _remember(self, found: dict[str, Any]) -> None:
        unseen = {name: _table(facts) for name, facts in (found["tables"] or {}).items()}
        unseen = self._with_stored_definitions(unseen)
        self.tables |= self._with_shards(unseen) if found["citus"] else unseen
        self.functions |= _functions(found["functions"])
        self.loose_collations = found["loose_collations"]
        self._snapshot.expect(max((table.pages for table in self.tables.values()), default=0))

    @property
    def citus(self) -> bool:
        """Whether Citus manages any of `tables`, and so plans the statements that read them."""
        return any(table.shards for table in self.tables.values())

    def describe(self, query: str, check: bool = True) -> list[Column]:
        """Return the columns of a query. With `check`, also make sure that this role may run it."""
        return describe(self._snapshot, query, check)

    def compare_bytewise(self, texts: Sequence[str], from_clause: str) -> list[bool]:
        """Return, for each text expression, whether equal values always have equal bytes."""
        if not (texts and self.loose_collations):
            return [True] * len(texts)
        tests = ", ".join(
            "coalesce((SELECT collisdeterministic FROM pg_collation"
            f" WHERE oid = pg_collation_for(t{i})::regcollation), false)"
            for i in range(len(texts))
        )
        values = ", ".join(f"({text})::text AS t{i}" for i, text in enumerate(texts))
        empty = no_rows(f"SELECT {values} FROM {from_clause} LIMIT 0")
        [row] = self._snapshot.rows(
            f"SELECT {tests} FROM (SELECT) one LEFT JOIN ({empty} OFFSET 0) q ON true"
        )
        return list(row)

    def estimate_rows(self, queries: Sequence[str]) -> list[float]:
        """Return PostgreSQL's estimate of each query's rows, which is at least 1."""
        return [max(shards.expected_rows(plan), 1.0) for plan in self.plans(queries)]

    def plans(self, queries: Sequence[str]) -> list[shards.Plan]:
        """Return the top node of each query's EXPLAIN plan. No query is explained twice."""
        unseen = [query for query in dict.fromkeys(queries) if query not in self._plans]
        found = self._snapshot.results([f"EXPLAIN (VERBOSE, FORMAT JSON) {sql}" for sql in unseen])
        self._plans |= {sql: rows[0][0][0]["Plan"] for sql, rows in zip(unseen, found, strict=True)}
        return [self._plans[query] for query in queries]

    def scanned(self, query: str) -> set[tuple[str, str]]:
        """Return the schema and name of each table that a query reads after partition pruning."""
        steps = shards.steps(self.plans([query])[0])
        return {
            (step["Schema"], step["Relation Name"]) for step in steps if "Relation Name" in step
        }

    def members(self, table: TableInfo) -> list[shards.Member]:
        """Return the tables that store a table's rows: its partitions, or it and its children."""
        return shards.members(self._snapshot, table.oid)

    def count_rows(self, members: Sequence[shards.Member]) -> int | None:
        """Count the rows of these tables, or return None if one stands for a remote view."""
        return shards.count_rows(self._snapshot, members)

    def results(self, queries: Sequence[str]) -> list[list[Row]]:
        """Run queries that give few rows in one round trip, and return the rows of each."""
        return self._snapshot.results(queries)

    def _with_stored_definitions(self, tables: dict[str, TableInfo]) -> dict[str, TableInfo]:
        """Add the SELECTs behind any materialised views, which the usual look-up leaves out."""
        oids = [str(table.oid) for table in tables.values() if table.kind == "m"]
        if not oids:
            return tables
        found: dict[int, dict[str, Any]] = {}
        for oid, windowed, calls in self._snapshot.rows(_MADE_BY.format(oids=", ".join(oids))):
            if calls:
                # Parsing its definition would look up the views below it, whose embeddings would
                # then count as read now.
                found[oid] = {"stored_calls": tuple(calls)}
            else:
                found[oid] = {"windowed_definition": windowed}
        return {name: replace(table, **found.get(table.oid, {})) for name, table in tables.items()}

    def _with_shards(self, tables: dict[str, TableInfo]) -> dict[str, TableInfo]:
        citus = shards.citus_tables(self._snapshot, [table.oid for table in tables.values()])
        return {name: replace(table, **citus.get(table.oid, {})) for name, table in tables.items()}


def _array(texts: Iterable[str]) -> str:
    return f"ARRAY[{', '.join(map(literal, sorted(texts)))}]"


def _functions(overloads: list[tuple[str, dict[str, bool] | None]]) -> dict[str, Function]:
    """Combine the facts of the overloads of each name. An operator may have no function yet."""
    by_name = defaultdict(list)
    for name, facts in overloads:
        if facts:
            by_name[name].append(Function(**facts))
    return {
        name: Function(
            volatile=any(function.volatile for function in functions),
            stable=any(function.stable for function in functions),
            built_in=all(function.built_in for function in functions),
            aggregate=any(function.aggregate for function in functions),
            returns_set=any(function.returns_set for function in functions),
        )
        for name, functions in by_name.items()
    }


class _Attribute(NamedTuple):
    number: int
    name: str
    type_oid: int
    not_null: bool
    readable: bool


def _table(facts: dict[str, Any]) -> TableInfo:
    """Put together what catalog.sql lists for one table."""
    family = [member for member in facts.pop("family") if member]
    partitions = [m["name"] for m in family if m["is_partition"] and m["kind"] != "p"]
    remote = any(member["kind"] == "f" for member in family)
    # Neither a foreign table nor an inheriting one is bound by its declared constraints.
    constrained = not remote and (facts["kind"] == "p" or len(family) == 1)

    attributes = sorted(map(_Attribute._make, facts.pop("attributes")))
    not_null = {column.name for column in attributes if column.not_null and constrained}
    foreign_keys: set[str] = set()
    for kind, is_validated, numbers in facts.pop("constraints"):
        if kind == "n" and not is_validated:
            not_null.clear()
        if kind == "f":
            foreign_keys.update(column.name for column in attributes if [column.number] == numbers)

    primary_key: tuple[str, ...] = ()
    unique_keys = []
    for is_primary, numbers, key_length in facts.pop("unique_indexes"):
        key = [column for column in attributes if column.number in numbers[:key_length]]
        if is_primary and all(column.readable for column in key):
            primary_key = tuple(column.name for column in key)
        if constrained:
            unique_keys.append(frozenset(column.name for column in key))

    return TableInfo(
        columns={column.name: column.type_oid for column in attributes},
        not_null=frozenset(not_null),
        primary_key=primary_key,
        unique_keys=tuple(unique_keys),
        foreign_keys=frozenset(foreign_keys),
        pages=sum(member["pages"] for member in family),
        longest=max(member["pages"] for member in family),
        remote=remote,
        partitions=tuple(sorted(partitions)),
        temporary=any(member["temporary"] for member in family),
        **facts,
    )

"""The facts that a plan is made from, read from the server as they are asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

from joinfit.sql import shards
from joinfit.sql.describe import Column, describe, describe_and_ask, no_rows
from joinfit.sql.quoting import literal
from joinfit.sql.snapshot import Snapshot
from joinfit.sql.statement import Row

_LOOK_UP = files("joinfit.sql").joinpath("catalog.sql").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Table:
    """A table or view."""

    oid: int
    name: str
    kind: str  # pg_class.relkind
    columns: dict[str, int]  # the type of each
    not_null: frozenset[str]
    primary_key: tuple[str, ...]  # empty unless this role may read it
    unique_keys: tuple[frozenset[str], ...]
    foreign_keys: frozenset[str]  # the columns that are one by themselves
    pages: int  # of all its partitions
    longest: int  # the pages of its longest partition
    remote: bool  # it is a foreign table, or one of its partitions is
    partitions: tuple[str, ...]
    temporary: bool
    row_security: bool
    nameable: bool  # this role may use its schema
    readable: bool  # as a whole, which reading ctid needs
    definition: str | None  # of a view
    windowed_definition: str | None  # of a materialised view that calls a window function
    stored_calls: tuple[str, ...]  # of a materialised view: those below it that read embeddings
    barrier: bool
    own_rights: bool  # the view reads its tables with this role's rights
    shards: int = 0  # that Citus keeps it in
    reference: bool = False  # each of Citus's workers has all of it
    distributed_by: str | None = None


@dataclass(frozen=True)
class Function:
    """What holds for any function or operator of one name."""

    volatile: bool
    stable: bool
    built_in: bool
    aggregate: bool
    returns_set: bool


class Catalog:
    """All that the planner can ask. Each call is a round trip or two."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.loose_collations = False
        self._plans: dict[str, shards.Plan] = {}
        self.tables: dict[str, Table] = {}  # by the name as a query writes it
        self.functions: dict[str, Function] = {}
        self._asked_tables: set[str] = set()
        self._asked_functions: set[str] = set()

    def look_up(self, tables: Iterable[str], functions: Iterable[str]) -> None:
        """Add those that exist to `tables` and `functions`. No name is asked for twice."""
        tables, functions = set(tables) - self._asked_tables, set(functions) - self._asked_functions
        if not (tables or functions):
            return
        [(found,)] = self._snapshot.rows(self._looking_up(tables, functions))
        self._add(found)

    def describe_and_look_up(
        self, query: str, tables: Iterable[str], functions: Iterable[str]
    ) -> list[Column]:
        """In one round trip."""
        question = self._looking_up(set(tables), set(functions))
        columns, [(found,)] = describe_and_ask(self._snapshot, query, question)
        self._add(found)
        return columns

    def _looking_up(self, tables: set[str], functions: set[str]) -> str:
        self._asked_tables |= tables
        self._asked_functions |= functions
        return _LOOK_UP.format(tables=_array(tables), functions=_array(functions))

    def _add(self, found: dict[str, Any]) -> None:
        fresh = {name: _table(facts) for name, facts in (found["tables"] or {}).items()}
        self.tables |= self._with_shards(fresh) if found["citus"] else fresh
        self.functions |= {name: Function(**f) for name, f in (found["functions"] or {}).items()}
        self.loose_collations = found["loose_collations"]
        self._snapshot.expect(max((table.pages for table in self.tables.values()), default=0))

    @property
    def citus(self) -> bool:
        """Whether Citus manages any of `tables`, and so plans the statements that read them."""
        return any(table.shards for table in self.tables.values())

    def describe(self, query: str, check: bool = True) -> list[Column]:
        return describe(self._snapshot, query, check)

    def compare_bytewise(self, texts: Sequence[str], from_clause: str) -> list[bool]:
        """For each text expression, whether its collation takes only the same bytes as equal."""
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
        """PostgreSQL's estimate for each query. Without statistics it goes by the files' sizes."""
        return [max(shards.expected_rows(plan), 1.0) for plan in self.plans(queries)]

    def plans(self, queries: Sequence[str]) -> list[shards.Plan]:
        fresh = [query for query in dict.fromkeys(queries) if query not in self._plans]
        found = self._snapshot.results([f"EXPLAIN (VERBOSE, FORMAT JSON) {sql}" for sql in fresh])
        self._plans |= {sql: rows[0][0][0]["Plan"] for sql, rows in zip(fresh, found, strict=True)}
        return [self._plans[query] for query in queries]

    def scanned(self, query: str) -> set[tuple[str, str]]:
        """The schema and name of each table that a query reads, once partitions are pruned."""
        steps = shards.steps(self.plans([query])[0])
        return {(s["Schema"], s["Relation Name"]) for s in steps if "Relation Name" in s}

    def members(self, table: Table) -> list[shards.Member]:
        return shards.members(self._snapshot, table.oid)

    def count_rows(self, members: Sequence[shards.Member]) -> int | None:
        return shards.count_rows(self._snapshot, members)

    def results(self, queries: Sequence[str]) -> list[list[Row]]:
        """The few rows of each query."""
        return self._snapshot.results(queries)

    def measure(self, queries: Sequence[str]) -> list[Row]:
        """The one row of each cheap query."""
        return [rows[0] for rows in self.results(queries)]

    def _with_shards(self, tables: dict[str, Table]) -> dict[str, Table]:
        spread = shards.citus_tables(self._snapshot, [table.oid for table in tables.values()])
        return {name: replace(each, **spread.get(each.oid, {})) for name, each in tables.items()}


def _array(texts: Iterable[str]) -> str:
    return f"ARRAY[{', '.join(map(literal, sorted(texts)))}]"


def _table(facts: dict[str, Any]) -> Table:
    keys = facts.pop("keys") or []
    primary = [key["columns"] for key in keys if key["primary"] and key["readable"]]
    if facts["stored_calls"]:
        # Looking into it would list the views below it, whose embeddings would count as read now.
        facts["windowed_definition"] = None
    return Table(
        columns=facts.pop("columns") or {},
        not_null=frozenset(facts.pop("not_null")),
        foreign_keys=frozenset(facts.pop("foreign_keys")),
        partitions=tuple(facts.pop("partitions") or ()),
        stored_calls=tuple(facts.pop("stored_calls") or ()),
        primary_key=tuple(primary[0]) if primary else (),
        unique_keys=tuple(frozenset(key["columns"]) for key in keys if key["unique"]),
        **facts,
    )

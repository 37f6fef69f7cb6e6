"""The questions that the planner asks the server.

The planner has no connection. It is given a `ServerProbes`, which in production is a
`joinfit.sql.catalog.Catalog` on the job's snapshot. Tests give it one that replays recorded
answers, and so run the whole planner with no server.

The protocol has the questions about the schema. The functions below it are the questions about
the data, each of which costs one round trip.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from joinfit.sql.catalog import Function, TableInfo
from joinfit.sql.describe import Column
from joinfit.sql.quoting import literal
from joinfit.sql.shards import Member, Plan, steps
from joinfit.sql.statement import Row


class ServerProbes(Protocol):
    """Everything that the planner can learn from the server."""

    @property
    def tables(self) -> Mapping[str, TableInfo]:
        """The tables and views that have been looked up, by their names as a query writes them."""

    @property
    def functions(self) -> Mapping[str, Function]:
        """The functions and operators that have been looked up, by name."""

    @property
    def loose_collations(self) -> bool:
        """Whether the database has a collation under which different bytes can be equal."""

    @property
    def citus(self) -> bool:
        """Whether Citus manages any of `tables`."""

    def look_up(self, tables: Iterable[str], functions: Iterable[str]) -> None:
        """Add those of these names that exist to `tables` and `functions`."""

    def describe(self, query: str, check: bool = True) -> list[Column]:
        """Return a query's columns without running it. With `check`, test privileges too."""

    def describe_and_look_up(
        self, query: str, tables: Iterable[str], functions: Iterable[str]
    ) -> list[Column]:
        """Do the work of `describe` and `look_up` in one round trip."""

    def compare_bytewise(self, texts: Sequence[str], from_clause: str) -> list[bool]:
        """Say for each text expression whether its values are equal only if their bytes are."""

    def estimate_rows(self, queries: Sequence[str]) -> list[float]:
        """Return PostgreSQL's estimate of the number of rows of each query."""

    def plans(self, queries: Sequence[str]) -> list[Plan]:
        """Return PostgreSQL's plan for each query, as EXPLAIN gives it in JSON."""

    def scanned(self, query: str) -> set[tuple[str, str]]:
        """Return the schema and name of each table that a query reads after partition pruning."""

    def members(self, table: TableInfo) -> list[Member]:
        """List the tables that hold the rows of a partitioned or foreign table."""

    def count_rows(self, members: Sequence[Member]) -> int | None:
        """Count the rows of these tables, or return None if one is a view on its own server."""

    def results(self, queries: Sequence[str]) -> list[list[Row]]:
        """Run queries that return few rows. Only the functions of this module call this."""


def summarise_samples(server: ServerProbes, queries: Sequence[str]) -> list[Row]:
    """Run queries that each condense a sample into one row, and return those rows.

    `physical/sampling.py` writes the queries that measure a node, and `holdout/` writes those that
    look for copies of the label.
    """
    return [rows[0] for rows in server.results(queries)]


def summarise_partitions(
    server: ServerProbes, summaries: Sequence[str], duplicate_searches: Sequence[str]
) -> tuple[list[Row], bool]:
    """Return a row of aggregates for each foreign partition, and whether any search finds a row."""
    rows, *duplicates = server.results([" UNION ALL ".join(summaries), *duplicate_searches])
    return rows, any(duplicates)


def is_unique(server: ServerProbes, query: str, column_count: int) -> bool:
    """Say whether all the rows of a plain SELECT differ. This reads all of them."""
    positions = ", ".join(str(i + 1) for i in range(column_count))
    duplicates = f"{query} GROUP BY {positions} HAVING count(*) > 1"
    return bool(_value(server, f"NOT EXISTS ({duplicates})"))


def count_rows_up_to(server: ServerProbes, queries: Sequence[str], limit: int) -> list[int]:
    """Count the rows of each query, but stop counting at `limit`."""
    counts = [f"SELECT count(*) FROM ({query} LIMIT {limit}) rows" for query in queries]
    return [count for [(count,)] in server.results(counts)]


def first_values(server: ServerProbes, query: str, limit: int) -> list[Any]:
    """Return at most `limit` values of a query that has one column."""
    return list(_value(server, f"ARRAY({query} LIMIT {limit})"))


def quantiles(server: ServerProbes, query: str, shares: Sequence[float]) -> list[str | None]:
    """Return quantiles of a query's column `value` as text, or Nones if it has only NULLs."""
    fractions = f"ARRAY[{', '.join(map(str, shares))}]::float8[]"
    aggregate = f"percentile_disc({fractions}) WITHIN GROUP (ORDER BY value)::text[]"
    [[(found,)]] = server.results([f"SELECT {aggregate} FROM ({query}) rows"])
    return found or [None] * len(shares)


def first_array_length(server: ServerProbes, query: str, column: str, array: str) -> int | None:
    """Return the length of `array` in the first row of a query in which `column` is not NULL."""
    first = f"SELECT cardinality({array}) FROM (\n{query}\n) q WHERE {column} IS NOT NULL LIMIT 1"
    length: int | None = _value(server, f"({first})")
    return length


def evaluate(server: ServerProbes, expressions: Sequence[str]) -> Row:
    """Return the values of expressions that read no table, such as the session's settings."""
    [[row]] = server.results([f"SELECT {', '.join(expressions)}"])
    return row


def filtered_locally(server: ServerProbes, queries: Sequence[str]) -> list[bool]:
    """Say for each query on a foreign table whether postgres_fdw keeps its WHERE to itself."""
    return [any("Filter" in step for step in steps(plan)) for plan in server.plans(queries)]


def embeddings_on_search_path(server: ServerProbes) -> bool:
    """Say whether the bare name `embeddings` means `joinfit.embeddings`."""
    test = "to_regprocedure('embeddings(text)') = to_regprocedure('joinfit.embeddings(text)')"
    return bool(_value(server, test))


def current_fingerprints(server: ServerProbes, models: Sequence[str]) -> dict[str, str]:
    """Return the fingerprint of the current version of each graph model, by the model's name."""
    calls = [f"joinfit._fingerprint(joinfit._graph_version({literal(name)}))" for name in models]
    return dict(zip(models, evaluate(server, calls), strict=True))


def stored_fingerprints(server: ServerProbes, view: str, model: str) -> list[str] | None:
    """List the versions of a graph model that may have filled a materialised view.

    The versions are given by their fingerprints. The result is None if the server cannot tell.
    """
    versions = f"joinfit._stored_versions({literal(view)}, {literal(model)})"
    fingerprints = "ARRAY(SELECT joinfit._fingerprint(id) FROM unnest(ids) id)"
    query = f"SELECT ids IS NULL, {fingerprints} FROM {versions} ids"
    [[(unknown, found)]] = server.results([query])
    return None if unknown else list(found)


def _value(server: ServerProbes, expression: str) -> Any:
    return evaluate(server, [expression])[0]

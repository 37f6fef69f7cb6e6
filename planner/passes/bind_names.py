"""The pass that turns the query's text into flat joins."""

from contextlib import suppress

from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.bind.query import Query, one_relation
from joinfit.planner.bind.resolve import resolve
from joinfit.planner.features.types import result_columns
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.planner.passes.state import PlanState
from joinfit.planner.probes import ServerProbes
from joinfit.planner.task import FallbackLevel, PlanRequest
from joinfit.planner.tree.join_graph import equality_sides


def bind_names(state: PlanState) -> None:
    """Bind each name to its table, inline plain views and sub-selects, and cut at UNION ALL.

    This is safe because PostgreSQL must confirm that the result has the original's column types.
    If it does not, or if the query cannot be taken apart, the whole query becomes one relation.

    Example, where `cheap` is the view `SELECT * FROM items WHERE price < 5`:
        SELECT units, price FROM sales JOIN cheap USING (item)
    becomes
        sources: sales, items
        filters: items.price < 5, sales.item = items.item
        outputs: sales.units, items.price
    """
    request, server = state.request, state.server
    if request.fallback == FallbackLevel.VERBATIM:
        reason = f"the planner's SQL failed ({request.failure})"
        state.queries = [_as_written(request, server, reason)]
        return
    try:
        state.queries = resolve(request.query, len(request.columns), server)
        _cast_to_result_types(state.queries, request, server)
    except Unsupported as obstacle:
        state.queries = [_as_written(request, server, str(obstacle))]


def _cast_to_result_types(queries: list[Query], request: PlanRequest, server: ServerProbes) -> None:
    """Cast the branches of a union as PostgreSQL does, or raise Unsupported if that is unsafe."""
    branch_columns = [result_columns(query, server, equality_sides(query)) for query in queries]
    for i, column in enumerate(request.columns):
        other_types = {columns[i].type_name for columns in branch_columns} - {column.type_name}
        # A union casts from left to right, so `real` on the way would round the values before it.
        may_round = "float4" in other_types and len(queries) > 2
        if may_round or (other_types and len(queries) == 1):
            raise Unsupported(f"the type of {column.name} depends on how the query is written")
        for query, columns in zip(queries, branch_columns, strict=True):
            if columns[i].type_oid != column.type_oid:
                query.outputs[i] = SqlText.of(query.outputs[i].wrapped(), f"::{column.type_sql}")


def _as_written(request: PlanRequest, server: ServerProbes, reason: str) -> Query:
    """Return the whole query as one relation."""
    # Its views are still looked up, because the embeddings that they read must be recorded.
    with suppress(Unsupported):
        Definitions(request.query, server)
    sql = request.query
    if request.features.weight:
        # OFFSET 0 keeps the filter on zero weights from reaching rows that the join drops.
        sql = f"SELECT * FROM (\n{sql}\n) q OFFSET 0"
    return one_relation(SqlText.of(sql), len(request.columns), reason)

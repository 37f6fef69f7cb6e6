"""From a query's text to flat joins whose names are bound."""

from joinfit.planner import clauses
from joinfit.planner.definitions import Context, Definitions, Inside
from joinfit.planner.flatten import flatten
from joinfit.planner.locate import locate_partitions
from joinfit.planner.names import Names
from joinfit.planner.plainness import summarises
from joinfit.planner.query import Query, Summary, one_relation
from joinfit.planner.text import Text, Unsupported
from joinfit.sql.catalog import Catalog


def resolve(sql: str, width: int, catalog: Catalog, known: Names | None = None) -> list[Query]:
    """The queries whose rows, together, are those of `sql`: one for each branch of a UNION ALL.

    PostgreSQL has accepted `sql`, and found `width` columns in it. `known` is from `described`.
    """
    definitions = Definitions(sql, catalog, known)

    def branches(text: Text, context: Context) -> list[Query]:
        context, body = context.enter(text)
        if len(parts := clauses.cut_union_all(body)) > 1:
            return [query for part in parts for query in branches(part, context)]
        select = clauses.cut_select(body)
        if reason := summarises(select, catalog):
            text, inside = definitions.expand(body, context), Inside(definitions, body, context)
            query = one_relation(text, width, f"the query {reason}", inside=inside)
            query.sources[0].summary = reason if isinstance(reason, Summary) else None
            return [query]
        assert select is not None
        query = flatten(select, context, definitions)
        if len(query.outputs) != width:
            raise Unsupported("its columns are unclear")
        locate_partitions(query, catalog)
        return [query]

    return branches(definitions.top.text, Context(definitions.top))

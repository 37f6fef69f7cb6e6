"""From a query's text to flat joins whose names are bound."""

from joinfit.planner import clauses
from joinfit.planner.definitions import Context, Definitions
from joinfit.planner.flatten import flatten
from joinfit.planner.locate import locate_partitions
from joinfit.planner.plainness import summarises
from joinfit.planner.query import Query, Summary, one_relation
from joinfit.planner.text import Text, Unsupported
from joinfit.sql.catalog import Catalog


def resolve(sql: str, width: int, catalog: Catalog, identified: bool) -> list[Query]:
    """The queries whose rows, together, are those of `sql`: one for each branch of a UNION ALL.

    PostgreSQL has accepted `sql`, and found `width` columns in it. If rows are to be
    `identified`, sub-selects that are not inlined also give the keys of the rows in them.
    """
    definitions = Definitions(sql, catalog)

    def branches(text: Text, context: Context) -> list[Query]:
        context, body = context.enter(text)
        if len(parts := clauses.cut_union_all(body)) > 1:
            return [query for part in parts for query in branches(part, context)]
        select = clauses.cut_select(body)
        if reason := summarises(select, catalog):
            query = one_relation(definitions.expand(body, context), width, f"the query {reason}")
            query.sources[0].summary = reason if isinstance(reason, Summary) else None
            return [query]
        assert select is not None
        query = flatten(select, context, definitions, identified)
        if len(query.outputs) != width:
            raise Unsupported("its columns are unclear")
        locate_partitions(query, catalog)
        return [query]

    return branches(definitions.top.text, Context(definitions.top))

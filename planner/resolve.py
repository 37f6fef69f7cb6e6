"""From a query's text to flat joins whose names are bound."""

from joinfit.planner import clauses
from joinfit.planner.definitions import Context, Definitions
from joinfit.planner.flatten import Flattener
from joinfit.planner.plainness import reorders, summarises
from joinfit.planner.query import Query, one_relation
from joinfit.planner.text import Stability, Text, Unsupported
from joinfit.sql.catalog import Catalog


def resolve(sql: str, width: int, catalog: Catalog) -> list[Query]:
    """The queries whose rows, together, are those of `sql`: one for each branch of a UNION ALL.

    PostgreSQL has accepted `sql`, and found `width` columns in it.
    """
    definitions = Definitions(sql, catalog)
    context = Context(definitions.top)
    return _branches(definitions.top.text, context, definitions, width)


def _branches(text: Text, context: Context, definitions: Definitions, width: int) -> list[Query]:
    context, body = context.enter(text)
    branches = clauses.cut_union_all(body)
    if len(branches) > 1:
        return [q for branch in branches for q in _branches(branch, context, definitions, width)]
    select = clauses.cut_select(body)
    if reason := summarises(select, definitions.catalog):
        return [one_relation(definitions.expand(body, context), width, f"the query {reason}")]
    assert select is not None
    flattener = Flattener(definitions)
    scope = flattener.select(select, context, prefix="")
    query = flattener.query
    query.outputs = [text for _, text in flattener.outputs(select, scope, context)]
    reason = reorders(select, definitions.catalog)
    if any(text.stability == Stability.VOLATILE for text in (*query.filters, *query.outputs)):
        reason = reason or "reads a volatile view for each row"
    if reason:
        query.indivisible = f"the query {reason}"
        query.tail = flattener.tail(select, scope, context)
    if len(query.outputs) != width or not query.sources:
        raise Unsupported("it reads no table" if not query.sources else "its columns are unclear")
    return [query]

"""From a query's text to flat joins whose names are bound."""

from joinfit.errors import LimitError
from joinfit.planner.bind.definitions import Context, Definitions, Inside
from joinfit.planner.bind.flatten import flatten
from joinfit.planner.bind.query import Query, Summary, one_relation
from joinfit.planner.distributed.locate import locate_partitions
from joinfit.planner.parse import clauses
from joinfit.planner.parse.names import Names
from joinfit.planner.parse.pullup import summarises
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.planner.probes import ServerProbes

MAX_RELATIONS = 100


def resolve(sql: str, width: int, server: ServerProbes, known: Names | None = None) -> list[Query]:
    """The queries whose rows, together, are those of `sql`: one for each branch of a UNION ALL.

    PostgreSQL has accepted `sql`, and found `width` columns in it. `known` is from `described`.
    """
    definitions = Definitions(sql, server, known)

    def branches(text: SqlText, context: Context) -> list[Query]:
        context, body = context.enter(text)
        if len(parts := clauses.cut_union_all(body)) > 1:
            return [query for part in parts for query in branches(part, context)]
        select = clauses.cut_select(body)
        if reason := summarises(select, server):
            text, inside = definitions.expand(body, context), Inside(definitions, body, context)
            query = one_relation(text, width, f"the query {reason}", inside=inside)
            query.sources[0].summary = reason if isinstance(reason, Summary) else None
            return [query]
        assert select is not None
        # Count what is written first, as flattening takes time in the square of the count.
        _check_relations(sum(1 + len(item.find("JOIN")) for item in select.from_items))
        query = flatten(select, context, definitions)
        _check_relations(len(query.sources))
        if len(query.outputs) != width:
            raise Unsupported("its columns are unclear")
        locate_partitions(query, server)
        return [query]

    return branches(definitions.top.text, Context(definitions.top))


def _check_relations(count: int) -> None:
    if count > MAX_RELATIONS:
        raise LimitError(
            f"the query joins {count:,} relations, and the limit is {MAX_RELATIONS}:"
            " put some of them in a WITH query that is AS MATERIALIZED"
        )

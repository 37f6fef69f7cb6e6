"""Turn the text of a query into flat queries whose names are bound.

    SELECT y, x FROM a JOIN b USING (k) UNION ALL SELECT y, max(x) FROM c GROUP BY y

gives two: the join of `a` and `b`, and a query whose one source is the whole GROUP BY. Branches can
be planned apart because sums over a UNION ALL add up.
"""

from joinfit.planner.bind.context import Context, Definition
from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.bind.flatten import flatten
from joinfit.planner.bind.join_limit import check_relations
from joinfit.planner.bind.pullup import why_summarised
from joinfit.planner.bind.query import Query, Subselect, Summary, one_relation
from joinfit.planner.parse.clauses import cut_select, cut_union_all
from joinfit.planner.parse.joins import count_relations
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.planner.probes import ServerProbes


def resolve(sql: str, width: int, server: ServerProbes) -> list[Query]:
    """Return a flat query for each branch of a UNION ALL, or raise `Unsupported`.

    PostgreSQL has accepted `sql`, and found `width` columns in it.
    """
    definitions = Definitions(sql, server)

    def branches(text: SqlText, context: Context) -> list[Query]:
        context, body = context.enter(text)
        parts = cut_union_all(body)
        if len(parts) > 1:
            return [query for part in parts for query in branches(part, context)]
        select = cut_select(body)
        if reason := why_summarised(select, server):
            subselect = Subselect(Definition("query", [], body, context), definitions)
            whole = definitions.expand(body, context)
            query = one_relation(whole, width, f"the query {reason}", subselect=subselect)
            query.sources[0].summary = reason if isinstance(reason, Summary) else None
            return [query]
        assert select is not None
        # Count what is written first, as flattening takes time in the square of the count.
        check_relations(sum(map(count_relations, select.from_items)))
        query = flatten(select, context, definitions)
        check_relations(len(query.sources))
        if len(query.outputs) != width:
            raise Unsupported("its columns are unclear")
        return [query]

    return branches(definitions.top.text, Context(definitions.top))

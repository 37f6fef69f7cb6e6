"""Build the join tree of one flat query, with as few relations merged as possible.

Relations are *merged* when they are put in one node of the tree, so that PostgreSQL joins them.
"""

from joinfit.errors import LimitError
from joinfit.planner.bind.query import Query, Source
from joinfit.planner.disjoint import DisjointSets
from joinfit.planner.features.types import Types
from joinfit.planner.parse.conditions import equality
from joinfit.planner.probes import ServerProbes
from joinfit.planner.tree.choose_order import choose_order
from joinfit.planner.tree.join_graph import JoinGraph, MergeNeeded, equality_sides
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node_facts import NodeFacts
from joinfit.planner.tree.placer import ExpressionPlacer
from joinfit.planner.tree.size_rules import fit_in_memory, join_reference_tables_on_workers
from joinfit.planner.tree.sum_request import SumRequest

_MAX_MULTIPLIED_ROWS = 2e9  # of a many-to-many join that PostgreSQL lists for want of memory


def factorise(
    query: Query,
    request: SumRequest,
    types: Types,
    server: ServerProbes,
    reason_to_merge_all: str | None = None,
) -> JoinTree:
    """Return a join tree whose nodes compute all that is requested.

    Each relation starts as a node of its own. When a step finds that some cannot be summed apart,
    it raises MergeNeeded, and the tree is built again with those in one node. That ends, because
    one node for the whole query always serves.
    """
    _simplify_outer_joins(query)
    types.learn(equality_sides(query))
    facts, node_sources = NodeFacts(server), DisjointSets(query.sources)
    notes = [
        f"{_names([source])} is read as one table, because {source.reason}"
        for source in query.sources
        if source.reason
    ]
    multiplying_reason = None

    def merge(sources: list[Source], reason: str) -> None:
        assert len({node_sources[source] for source in sources}) > 1, reason
        for source in sources:
            node_sources.merge(sources[0], source)
        merged = [source for source in query.sources if node_sources.connected(source, sources[0])]
        notes.append(f"{_names(merged)} are joined by PostgreSQL, because {reason}")

    if reason_to_merge_all and len(query.sources) > 1:
        merge(query.sources, reason_to_merge_all)
    while True:
        try:
            graph = JoinGraph(query, node_sources.subsets(), types)
            facts.estimate_rows(graph.nodes)
            if multiplying_reason and max(n.rows for n in graph.nodes) > _MAX_MULTIPLIED_ROWS:
                raise LimitError(
                    f"{multiplying_reason}, and its join is too large to list: raise it"
                )
            order = choose_order(graph, server)
            for node in graph.nodes:
                node.order = order
            products = ExpressionPlacer(graph, order.root, types, facts).place(request)
            if request.may_sum_in_server:
                join_reference_tables_on_workers(graph, order.root, facts)
            fit_in_memory(graph, request, facts)
            return JoinTree(order, products, notes)
        except MergeNeeded as needed:
            merge(needed.sources, needed.reason)
            if needed.multiplies_rows:
                multiplying_reason = needed.reason


def _simplify_outer_joins(query: Query) -> None:
    """Turn a LEFT JOIN into an inner join if a later equality refuses all its padded rows."""
    for source in reversed(query.sources):
        if source.on is None:
            continue
        sides = [side for condition in query.filters for side in equality(condition) or ()]
        if any(side.column and side.aliases <= source.aliases for side in sides):
            query.filters += source.on
            source.on = None


def _names(sources: list[Source]) -> str:
    *others, last = (relation.alias for source in sources for relation in source.relations)
    return f"{', '.join(others)} and {last}" if others else last

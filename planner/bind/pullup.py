"""Decide whether a SELECT can be pulled up into the query around it.

That is safe if the SELECT is a plain join: each row of its FROM and WHERE gives one row of its
result, whatever the other rows are. PostgreSQL's planner makes the same decision.

    SELECT s.y, i.price * 2 FROM s JOIN i USING (item)   can be pulled up
    SELECT item, sum(y) FROM s GROUP BY item             summarises its rows
    SELECT y, rank() OVER (ORDER BY y) FROM s            keeps its rows, but reads across them

The reasons that are returned here complete a sentence such as "the query ...", in `explain`.
"""

from typing import Literal

from joinfit.planner.bind.query import Summary
from joinfit.planner.parse.clauses import SelectClauses
from joinfit.planner.parse.expressions import calls
from joinfit.planner.parse.joins import FromItem, Join, cut_joins
from joinfit.planner.parse.ordering import read_tail
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.probes import ServerProbes

CallKind = Literal["aggregate", "window", "set"]


def why_summarised(select: SelectClauses | None, server: ServerProbes) -> str | None:
    """Say why the rows of a query are not rows of its join, or return None if they are.

    `select` is None for a query that is not a single SELECT.
    """
    if select is None:
        return "is a set operation or a VALUES list"
    if select.distinct:
        return Summary.DISTINCT
    tail = read_tail(select.tail)
    if tail.group_by or tail.having or "aggregate" in _calls_after_join(select, server):
        return Summary.GROUPS
    return None


def why_indivisible(select: SelectClauses, server: ServerProbes) -> str | None:
    """Say why a SELECT that does not summarise must still see its whole join, if it must."""
    kinds = _calls_after_join(select, server)
    if select.distinct_on:
        return Summary.DISTINCT_ON
    if "window" in kinds:
        return "has a window function"
    if "set" in kinds:
        return "has a set-returning function"
    if read_tail(select.tail).limit:
        return "has LIMIT or OFFSET"
    if _is_volatile_for_each_row(select):
        return "calls a volatile function"
    return None


def cross_row_calls(text: SqlText, server: ServerProbes) -> set[CallKind]:
    """Return the kinds of call in an expression that read or give several rows.

    Calls in its subqueries do not count, because they act on the subqueries' rows.
    """
    kinds: set[CallKind] = set()
    for call in calls(text):
        function = server.functions.get(call.name)
        if function and function.aggregate:
            kinds.add("aggregate" if call.over is None else "window")
        elif function and function.returns_set:
            kinds.add("set")
    return kinds


def _calls_after_join(select: SelectClauses, server: ServerProbes) -> set[CallKind]:
    texts = [*select.items, select.distinct_on, select.tail]
    return cross_row_calls(SqlText.join(",", texts), server)


def _is_volatile_for_each_row(select: SelectClauses) -> bool:
    if any(map(_is_volatile, [*select.items, select.where])):
        return True
    return any(_joins_volatile(cut_joins(text)) for text in select.from_items if _is_volatile(text))


def _joins_volatile(tree: FromItem | Join) -> bool:
    if isinstance(tree, Join):
        return _is_volatile(tree.on) or _joins_volatile(tree.left) or _joins_volatile(tree.right)
    # A derived table is evaluated once. A function is lateral without saying so.
    return not tree.is_derived_table and _is_volatile(tree.body)


def _is_volatile(text: SqlText | None) -> bool:
    return text is not None and text.stability == Stability.VOLATILE

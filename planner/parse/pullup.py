"""Why a SELECT is more than a plain join, each of whose rows gives one row of the result."""

from joinfit.planner.bind.query import Summary
from joinfit.planner.parse import clauses
from joinfit.planner.parse.clauses import Join, Select
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.probes import ServerProbes

LIMITS = ("LIMIT", "OFFSET", "FETCH", "FOR")


def summarises(select: Select | None, server: ServerProbes) -> str | None:
    """Why the rows of a SELECT are not rows of its join."""
    if select is None:
        return "is a set operation or a VALUES list"
    if select.distinct:
        return Summary.DISTINCT
    kinds = calls(SqlText.join(",", [*select.items, select.distinct_on, select.tail]), server)
    if select.tail.find("GROUP", "HAVING") or "aggregate" in kinds:
        return Summary.GROUPS
    return None


def reorders(select: Select, server: ServerProbes) -> str | None:
    """Why the rows of a SELECT depend on more than one row of its join each."""
    kinds = calls(SqlText.join(",", [*select.items, select.distinct_on, select.tail]), server)
    if select.distinct_on:
        return Summary.DISTINCT_ON
    if "window" in kinds:
        return "has a window function"
    if "set" in kinds:
        return "has a set-returning function"
    if select.tail.find(*LIMITS):
        return "has LIMIT or OFFSET"
    conditions = [*select.items, *select.from_items, select.where or SqlText()]
    if any(_volatile_per_row(text, text in select.from_items) for text in conditions):
        return "calls a volatile function"
    return None


def _volatile_per_row(text: SqlText, is_from_item: bool) -> bool:
    if not is_from_item or text.stability < Stability.VOLATILE:
        return text.stability == Stability.VOLATILE
    trees = [clauses.cut_joins(text)]
    for tree in trees:
        if isinstance(tree, Join):
            trees += [tree.left, tree.right]
            if tree.on and tree.on.stability == Stability.VOLATILE:
                return True
        elif tree.body.key(0) != "(" and tree.body.stability == Stability.VOLATILE:
            return True  # LATERAL, or a function, which is lateral without saying so
    return False


def calls(text: SqlText, server: ServerProbes) -> set[str]:
    """The kinds of call in `text` that act across rows, those of its subqueries left out."""
    kinds = set()
    for i in text.find("(", "[", "CASE"):
        closing = text.closing(i)
        inside = text[i + 1 : closing]
        if not inside.is_query:
            kinds |= calls(inside, server)
        function = server.functions.get(text.pieces[i - 1].name) if i else None
        if function is None or text.key(i) != "(":
            continue
        if text.key(closing + 1) == "FILTER":
            closing = text.closing(closing + 2)
        if function.aggregate:
            kinds.add("window" if text.key(closing + 1) == "OVER" else "aggregate")
        elif function.returns_set:
            kinds.add("set")
    return kinds

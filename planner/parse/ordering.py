"""The clauses that sort a SELECT's rows, in which a name may mean an output or a column."""

from collections.abc import Callable

from joinfit.planner.parse.clauses import Select, cut_list
from joinfit.planner.parse.pullup import LIMITS
from joinfit.planner.parse.text import SqlText


def cut_grouping(tail: SqlText) -> tuple[list[SqlText], SqlText]:
    """The items of the GROUP BY that a tail starts with, and what follows them."""
    end = min(tail.find("HAVING", "WINDOW", "ORDER", *LIMITS), default=len(tail))
    return cut_list(tail[2:end]), tail[end:]


def head_and_tail(
    select: Select, names: list[str], bound: Callable[[SqlText], SqlText]
) -> tuple[SqlText, SqlText]:
    """DISTINCT ON; and GROUP BY with what may follow. A named output becomes its number."""

    def sort_keys(listed: SqlText) -> SqlText:
        keys = []
        for key in cut_list(listed):
            direction = min(key.find("ASC", "DESC", "NULLS", "USING"), default=len(key))
            first, *rest = key[:direction].unwrapped().pieces
            if not rest and first.is_name and first.name in names:
                keys.append(SqlText.of(str(names.index(first.name) + 1), key[direction:]))
            else:
                keys.append(bound(key))
        return SqlText.join(",", keys)

    def group_key(key: SqlText) -> SqlText:
        """Here a column's name comes before an output's."""
        found, (first, *rest) = bound(key), key.unwrapped().pieces
        if found == key and not (rest or found.columns) and first.is_name and first.name in names:
            return SqlText.of(str(names.index(first.name) + 1))
        # A view's constant must not be taken for an output's number.
        return found if found.columns or found == key else SqlText.of("coalesce(", found, ")")

    tail, grouping = select.tail, SqlText()
    if tail.key(0) == "GROUP":
        grouped, tail = cut_grouping(tail)
        grouping = SqlText.of("GROUP BY", SqlText.join(",", map(group_key, grouped)))
    start = min(tail.find("ORDER"), default=len(tail))
    end = min((i for i in tail.find(*LIMITS) if i > start), default=len(tail))
    order, distinct = sort_keys(tail[start + 2 : end]), sort_keys(select.distinct_on)
    return (
        SqlText.of("DISTINCT ON (", distinct, ")") if distinct else SqlText(),
        SqlText.of(
            grouping, bound(tail[:start]), "ORDER BY" if order else "", order, bound(tail[end:])
        ),
    )


def keeping_order(query: str) -> str:
    """`query`, fit to stand in FROM. There Citus would apply its ORDER BY to each shard alone."""
    if not SqlText.of(query).unwrapped(query=True).find("ORDER"):
        return query
    return f"WITH ordered AS MATERIALIZED (\n{query}\n) TABLE ordered"

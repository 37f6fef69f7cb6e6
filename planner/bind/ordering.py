"""Bind the clauses that group and sort a SELECT, in which a name may mean an output or a column.

The flattened query's outputs have no names, so an output is referred to by its position:

    SELECT k, sum(y) AS total FROM s GROUP BY k ORDER BY total DESC

gets the tail `GROUP BY "s"."k" ORDER BY 2 DESC`.
"""

from collections.abc import Callable, Sequence

from joinfit.planner.parse.clauses import SelectClauses
from joinfit.planner.parse.expressions import as_name
from joinfit.planner.parse.ordering import SortKey, read_tail, sort_keys
from joinfit.planner.parse.text import SqlText


def bind_head_and_tail(
    select: SelectClauses, output_names: Sequence[str], bind: Callable[[SqlText], SqlText]
) -> tuple[SqlText, SqlText]:
    """Return a SELECT's DISTINCT ON, and its GROUP BY with all that may follow it."""

    def output_position(expression: SqlText) -> SqlText | None:
        name = as_name(expression.unwrapped())
        if name is None or name not in output_names:
            return None
        return SqlText.of(str(output_names.index(name) + 1))

    def bind_sort_key(key: SortKey) -> SqlText:
        # In ORDER BY and DISTINCT ON, an output's name comes before a column's.
        position = output_position(key.expression)
        return SqlText.of(position, key.direction) if position else bind(key.text)

    def bind_group_key(key: SqlText) -> SqlText:
        # In GROUP BY, a column's name comes before an output's.
        bound = bind(key)
        if bound.columns:
            return bound
        if bound == key:
            return output_position(key) or bound
        return SqlText.of("coalesce(", bound, ")")  # a view's constant is not an output's position

    tail = read_tail(select.tail)
    group_by = SqlText.join(",", map(bind_group_key, tail.group_by))
    order_by = SqlText.join(",", map(bind_sort_key, tail.order_by))
    distinct_on = SqlText.join(",", map(bind_sort_key, sort_keys(select.distinct_on)))
    head = SqlText.of("DISTINCT ON (", distinct_on, ")") if distinct_on else SqlText()
    return head, SqlText.of(
        SqlText.of("GROUP BY", group_by) if group_by else "",
        bind(tail.having),
        bind(tail.windows),
        SqlText.of("ORDER BY", order_by) if order_by else "",
        bind(tail.limit),
    )

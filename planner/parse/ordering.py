"""Take apart the tail of a SELECT: GROUP BY, HAVING, WINDOW, ORDER BY and LIMIT."""

from dataclasses import dataclass
from typing import NamedTuple

from joinfit.planner.parse.text import SqlText
from joinfit.planner.parse.tokens import Tokens

_LIMITS = ("LIMIT", "OFFSET", "FETCH", "FOR")


class SortKey(NamedTuple):
    """One item of ORDER BY or DISTINCT ON, such as `day DESC NULLS LAST`."""

    text: SqlText  # all of it
    expression: SqlText
    direction: SqlText  # what follows the expression


@dataclass(frozen=True)
class Tail:
    """The clauses that follow WHERE. One that is absent is empty."""

    group_by: list[SqlText]
    having: SqlText  # This and the other texts include their keywords.
    windows: SqlText
    order_by: list[SortKey]
    limit: SqlText  # LIMIT, OFFSET, FETCH, and FOR UPDATE and its like


def read_tail(tail: SqlText) -> Tail:
    """Cut the tail of a SELECT into its clauses."""
    tokens = Tokens.read(tail)
    limit = tokens.first(*_LIMITS)
    order = min(tokens.first("ORDER"), limit)
    windows = min(tokens.first("WINDOW"), order)
    having = min(tokens.first("HAVING"), windows)
    return Tail(
        group_by=tokens[2:having].items(),
        having=tokens[having:windows],
        windows=tokens[windows:order],
        order_by=sort_keys(tokens[order + 2 : limit]),
        limit=tokens[limit:],
    )


def sort_keys(listed: SqlText) -> list[SortKey]:
    """Read the list that follows ORDER BY, or that of DISTINCT ON."""
    keys = []
    for item in map(Tokens.read, Tokens.read(listed).items()):
        direction = item.first("ASC", "DESC", "NULLS", "USING")
        keys.append(SortKey(item, item[:direction], item[direction:]))
    return keys


def may_be_grouping_set(item: SqlText) -> bool:
    """Say whether an item of GROUP BY may be ROLLUP, CUBE, GROUPING SETS or a list of keys."""
    return Tokens.read(item).key(0) in ("ROLLUP", "CUBE", "GROUPING", "(")


def keeping_order(query: str) -> str:
    """Rewrite a query so that it keeps its order when it stands in FROM.

    Otherwise Citus would apply the ORDER BY to each shard alone.
    """
    if not Tokens.of(query).unwrapped(query=True).find("ORDER"):
        return query
    return f"WITH ordered AS MATERIALIZED (\n{query}\n) TABLE ordered"

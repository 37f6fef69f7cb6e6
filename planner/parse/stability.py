"""Judge whether some SQL gives the same result when it is evaluated again.

The planner reads a relation in several passes and on several connections. That is safe only as far
as the relation's SQL is stable. Each token is given a level, and a text has the highest level among
its tokens. For example, `now()` is SESSION, `LIMIT` is UNREPEATABLE and `random()` is VOLATILE.
"""

from enum import IntEnum

from joinfit.sql.catalog import Function


class Stability(IntEnum):
    """How far some SQL can be trusted to give the same rows again in one snapshot."""

    PORTABLE = 0  # It gives the same rows on any connection.
    SESSION = 1  # It gives the same rows on this connection.
    EXPENSIVE = 2  # It gives the same rows, but should be evaluated only once.
    UNREPEATABLE = 3  # It may give other rows, so it must be evaluated only once.
    VOLATILE = 4  # It may also differ for each row of the join.


_KEYWORDS = {
    **dict.fromkeys(("GROUP", "UNION", "INTERSECT", "EXCEPT", "DISTINCT"), Stability.EXPENSIVE),
    **dict.fromkeys(("LIMIT", "OFFSET", "FETCH", "OVER", "TABLESAMPLE"), Stability.UNREPEATABLE),
    **dict.fromkeys(
        ("CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"),
        Stability.SESSION,
    ),
    "SESSION_USER": Stability.SESSION,
}
# Built-in functions with these prefixes may answer differently on a connection with equal settings.
_SESSION_PREFIXES = ("now", "age", "transaction_", "current_", "pg_", "txid_", "inet_", "has_")
_RELATIVE_TIMES = ("now", "today", "tomorrow", "yesterday")
_ORDERLESS_AGGREGATES = ("count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every")


def keyword_stability(before: str, keyword: str, after: str) -> Stability | None:
    """Return the level that a keyword sets between these two others, or None if it sets none."""
    if keyword == "DISTINCT" and after == "FROM":
        return Stability.PORTABLE
    if keyword == "DISTINCT" and after == "ON":
        return Stability.UNREPEATABLE
    if before == "AS":
        return None  # it is the name of a column
    return _KEYWORDS.get(keyword)


def string_stability(constant: str) -> Stability:
    """Return the level of a string constant, which may be read as a time such as `'today'`."""
    if any(word in constant.lower() for word in _RELATIVE_TIMES):
        return Stability.SESSION
    return Stability.PORTABLE


def function_stability(name: str, function: Function) -> Stability:
    """Return the level of a function or operator, from what the catalog says of it."""
    if function.volatile or name == "statement_timestamp":
        return Stability.VOLATILE
    if function.aggregate:
        return Stability.EXPENSIVE if name in _ORDERLESS_AGGREGATES else Stability.UNREPEATABLE
    if function.stable and (not function.built_in or name.startswith(_SESSION_PREFIXES)):
        return Stability.SESSION
    return Stability.PORTABLE

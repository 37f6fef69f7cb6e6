"""Check that a query is exactly one SELECT, so that it is safe to nest in another statement."""

import sys

from joinfit.errors import QueryError, StatementError
from joinfit.sql.lexer import statements

_OPENINGS = ("SELECT", "WITH", "VALUES", "TABLE")


def one_select(query: object) -> str:
    """Return the text of a query from its first token to its last, without a closing semicolon.

    `query` is text or a SQLAlchemy `select()`. Anything but one SELECT raises `QueryError`.
    """
    # SQLAlchemy is slow to import. A caller who passes one of its objects has imported it already.
    if not isinstance(query, str) and "sqlalchemy" in sys.modules:
        from joinfit.sql.alchemy import text_of

        query = text_of(query)
    if not isinstance(query, str):
        raise QueryError(
            f"a query is the text of a SELECT, not {type(query).__name__}"
            " (a SQLAlchemy select() works too)"
        )
    query = query.removeprefix("\ufeff")
    try:
        found = list(statements(query))
    except StatementError as error:
        raise QueryError(f"{error} (line {error.line} of the query)") from None
    if not found:
        raise QueryError("the query is empty")
    if len(found) > 1:
        raise QueryError(f"the query must be one SELECT, but it has {len(found)} statements")
    [tokens] = found
    opening = next(token for token in tokens if token.key != "(")
    if opening.key not in _OPENINGS:
        raise QueryError(f"the query must be a SELECT, but it begins with {opening.text}")
    return query[tokens[0].start : tokens[-1].end]

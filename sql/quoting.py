"""Quote names and constants, so that a user's text cannot be read as SQL."""

import re
from functools import lru_cache

from psycopg import sql

# Letters and digits can spell a keyword, but no keyword has a digit last or is a single letter.
_NEVER_A_KEYWORD = re.compile(r"[a-z]|[a-z_][a-z_0-9]*[0-9]")


@lru_cache(maxsize=1024)  # a plan quotes the same few names many times
def identifier(name: str) -> str:
    """Return a name as SQL, in double quotes unless it is sure to need none."""
    return name if _NEVER_A_KEYWORD.fullmatch(name) else sql.Identifier(name).as_string()


def literal(text: str) -> str:
    """Return a text as a SQL string constant."""
    return sql.Literal(text).as_string().strip()

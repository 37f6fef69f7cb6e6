"""Opening connections, and turning the driver's errors into joinfit's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from joinfit.errors import ConnectionFailed, QueryError

Connection = psycopg.Connection[tuple[Any, ...]]


def conninfo_of(target: object) -> str:
    """The libpq connection string for a DSN or URL. None leaves it to the PG* variables."""
    return "" if target is None else str(target)


def open_connection(conninfo: str) -> Connection:
    """Connect in autocommit mode, without the prepared statements that poolers cannot follow."""
    with translated_errors():
        return psycopg.connect(
            conninfo,
            autocommit=True,
            prepare_threshold=None,
            client_encoding="UTF8",
            fallback_application_name="joinfit",
        )


@contextmanager
def translated_errors() -> Iterator[None]:
    """Raise the driver's errors as joinfit's, with the server's own words."""
    try:
        yield
    except psycopg.Error as error:
        if error.sqlstate is None:
            raise ConnectionFailed(str(error)) from None
        raise QueryError(str(error), error.sqlstate) from None

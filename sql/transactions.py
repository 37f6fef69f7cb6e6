"""Short transactions on a user's connection, which may be inside one of the user's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from joinfit.sql.connection import Connection
from joinfit.sql.settings import WATCH_CLIENT

Query = tuple[str, Sequence[object]]  # SQL and its parameters


def is_idle(connection: Connection) -> bool:
    return connection.info.transaction_status == TransactionStatus.IDLE


@contextmanager
def writing(connection: Connection) -> Iterator[None]:
    """A transaction that sees what it waited for, whatever the session's default isolation."""
    outermost = is_idle(connection)
    with connection.transaction():
        if outermost:
            connection.execute(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {WATCH_CLIENT}")
        yield


@contextmanager
def writing_at_once(connection: Connection) -> Iterator[None]:
    """The same in one round trip, for statements whose results are not read until it ends."""
    if not is_idle(connection):
        with connection.transaction():
            yield
        return
    try:
        with _pipeline(connection):
            connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            connection.execute(WATCH_CLIENT)
            yield
            connection.execute("COMMIT")
    except BaseException:
        with suppress(psycopg.Error):
            connection.rollback()
        raise


@contextmanager
def reading(
    connection: Connection, queries: Sequence[Query]
) -> Iterator[list[psycopg.Cursor[Any]]]:
    """A cursor on each query, in one round trip, and in a transaction that lasts for the block."""
    begin, end = (
        ("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", "ROLLBACK")
        if is_idle(connection)
        else ("SAVEPOINT joinfit", "ROLLBACK TO joinfit; RELEASE joinfit")
    )
    try:
        with _pipeline(connection):
            connection.execute(begin.encode())
            connection.execute(WATCH_CLIENT)
            cursors = [connection.execute(q.encode(), values, binary=True) for q, values in queries]
        yield cursors
    finally:
        with suppress(psycopg.Error):
            connection.execute(end.encode())


@contextmanager
def _pipeline(connection: Connection) -> Iterator[None]:
    with connection.pipeline() as pipeline:
        try:
            yield
        except psycopg.Error:
            with suppress(psycopg.Error):
                pipeline.sync()  # or the driver logs the statements that it had to skip
            raise

"""Run short transactions on a user's connection.

The user may have a transaction open already. Each function here then uses a savepoint inside it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from joinfit.sql.connection import Connection
from joinfit.sql.settings import WATCH_CLIENT

SqlWithParameters = tuple[str, Sequence[object]]


def is_idle(connection: Connection) -> bool:
    """Return whether the connection has no transaction open."""
    return connection.info.transaction_status == TransactionStatus.IDLE


@contextmanager
def writing(connection: Connection) -> Iterator[None]:
    """Run a block in a READ COMMITTED transaction, whatever the session's default isolation.

    At that level, a statement that waited for a lock sees what the lock's holder committed.
    """
    outermost = is_idle(connection)
    with connection.transaction():
        if outermost:
            connection.execute(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {WATCH_CLIENT}")
        yield


@contextmanager
def writing_at_once(connection: Connection) -> Iterator[None]:
    """Do as `writing` does in one round trip. No result may be read until the block has ended."""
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
    connection: Connection, queries: Sequence[SqlWithParameters]
) -> Iterator[list[psycopg.Cursor[Any]]]:
    """Run queries in one round trip and yield their cursors, in a transaction for the block."""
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

"""The one connection on which a user's statements, settings and temporary tables live."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from psycopg.pq import TransactionStatus

from joinfit.sql.connection import Connection, conninfo_of, open_connection, translated_errors


class Session:
    """A connection that opens on first use, and that one thread holds at a time."""

    def __init__(self, target: object = None) -> None:
        self.conninfo = conninfo_of(target)
        self._connection: Connection | None = None
        self._lock = threading.RLock()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Hold the connection. Driver errors raised meanwhile come out as joinfit's."""
        with self._lock, translated_errors():
            if self._connection is None or self._connection.closed:
                self._connection = open_connection(self.conninfo)
            _keep_utf8(self._connection)
            yield self._connection

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()


def _keep_utf8(connection: Connection) -> None:
    """All text crosses as UTF-8, whatever a script has SET, as one from pg_dump does."""
    state = connection.pgconn
    usable = state.transaction_status in (TransactionStatus.IDLE, TransactionStatus.INTRANS)
    if usable and state.parameter_status(b"client_encoding") != b"UTF8":
        connection.execute(b"SET client_encoding = 'UTF8'")

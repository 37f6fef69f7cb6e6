"""The one connection on which a user's statements, settings and temporary tables live."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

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
            yield self._connection

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()

"""Hold the one connection on which a user's statements, settings and temporary tables live."""

import re
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg import Cursor
from psycopg.pq import TransactionStatus

from joinfit.errors import ConnectionFailed, Error
from joinfit.sql import settings
from joinfit.sql.connection import Connection, conninfo_of, open_connection, translated_errors
from joinfit.sql.pipeline import Row
from joinfit.sql.pooling import PooledSettings, is_proxied
from joinfit.sql.settings import SessionSettings
from joinfit.sql.transactions import is_idle

RESUME_SECONDS = 20.0  # how long to wait for a server that is restarting
_RETRY_SECONDS = 0.25
_CREATES_TEMPORARY = re.compile(r"(?is)CREATE\s[\w\s]{0,20}TEMP\w*\s+\w+(.*?)(?:\(|\bAS\b)")
_TEMPORARY_TABLES = """
SELECT relname::text FROM pg_catalog.pg_class
WHERE relnamespace = pg_catalog.pg_my_temp_schema() AND relkind IN ('r', 'p', 'v')
"""


class Session:
    """A connection that opens on first use, and that one thread holds at a time.

    If the connection is lost, the call that finds out fails, and the next one connects afresh.
    Inside `resumable` the new connection has the old one's role and settings instead.
    """

    may_be_pooled = True

    def __init__(self, target: object = None) -> None:
        self.conninfo = conninfo_of(target)
        self.role: str | None = None  # the role that the last snapshot read as
        self.resumptions = 0  # how often a lost connection was replaced by an equivalent one
        self.lost_tables: list[str] = []  # temporary tables that went with such a connection
        self._connection: Connection | None = None
        self._lock = threading.RLock()
        self._holders = 0  # nested blocks that hold the connection
        self._resumable_blocks = 0
        self._unreported_loss: ConnectionFailed | None = None
        self._forget_user_state()

    def _forget_user_state(self) -> None:
        """Forget what the user's statements did to the connection."""
        self._has_run_statements = False
        self._pooled: PooledSettings | None = None
        self._custom_names: set[str] = set()
        # This is None if the settings may have changed since they were read.
        self._settings: SessionSettings | None = {}
        self._temporary_tables: list[str] = []

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Hold the connection. Driver errors raised meanwhile come out as joinfit's.

        Behind a pooler, the block is one transaction if the user's settings have to be applied.
        """
        with self.bare_connection() as connection:
            if self._pooled is None:
                yield connection
            else:
                with self._pooled.applied(connection):
                    yield connection

    @contextmanager
    def bare_connection(self) -> Iterator[Connection]:
        """Hold the connection, for a caller that begins its transaction with `local_settings`."""
        with self._lock, translated_errors():
            if self._connection is not None and self._resumable_blocks:
                # A block that holds the connection may be counting on its transaction.
                if not self._holders and _is_lost(self._connection):
                    self._resume(RESUME_SECONDS)
            elif self._connection is None or self._connection.closed:
                self._connection = self._open()
                self._forget_user_state()
            _keep_utf8(self._connection)
            self._holders += 1
            try:
                yield self._connection
            finally:
                self._holders -= 1

    def local_settings(self) -> list[str]:
        """Return statements that set up one transaction and leave nothing on a pooled backend."""
        if self._pooled and self._pooled.values:
            return [settings.applying(self._pooled.values, local=True), settings.WATCH_CLIENT]
        return [settings.WATCH_CLIENT]

    def execute(self, sql: str) -> Cursor[Row]:
        """Run one of the user's statements. What it sets applies to all that follows."""
        with self.bare_connection() as connection:
            if created := _CREATES_TEMPORARY.match(sql):
                self._take_lost_table(created[1])
            self.refuse_lost_tables(sql)
            if not self._has_run_statements:
                self._has_run_statements = True
                if self.may_be_pooled and is_proxied(connection):
                    self._pooled = PooledSettings(lambda: settings.listing(self._custom_names))
                else:
                    connection.execute(settings.WATCH_CLIENT_ALWAYS.encode())
            self._settings = None
            names = re.findall(settings.CUSTOM_NAME, sql, re.IGNORECASE)
            self._custom_names |= {name.replace('"', "").lower() for name in names}
            if self._pooled:
                return self._pooled.execute(connection, sql)
            cursor = connection.execute(sql.encode())
            if cursor.statusmessage in ("RESET", "DISCARD ALL"):
                connection.execute(settings.WATCH_CLIENT_ALWAYS.encode())
            return cursor

    @contextmanager
    def resumable(self) -> Iterator[None]:
        """Mark a block of long work, during which the server may close the connection.

        The next use of the session then opens another with the same role and settings, or raises
        `ConnectionFailed`. A statement that was running when the connection closed still fails.
        """
        with self.bare_connection() as connection:
            if self._settings is None and not self._pooled:
                cursor = connection.execute(
                    f"{settings.listing(self._custom_names)}; {_TEMPORARY_TABLES}".encode()
                )
                self._settings = dict(cursor)
                self._temporary_tables = [name for (name,) in cursor.set_result(1)]
            self.role = None
            self._resumable_blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._resumable_blocks -= 1

    def resume_if_lost(self) -> None:
        """Try once to replace a lost connection. If that fails, the next call reports the loss."""
        with self._lock:
            if self._connection is not None and _is_lost(self._connection):
                try:
                    self._resume(wait_seconds=0)
                except ConnectionFailed as error:
                    self._unreported_loss = error

    def refuse_lost_tables(self, sql: str) -> None:
        """Raise an error, once, if `sql` names a temporary table that was lost with a connection.

        Otherwise a permanent table of the same name could be read in its place without a word.
        """
        if table := self._take_lost_table(sql):
            raise ConnectionFailed(
                f"the temporary table {table} was lost with its connection, which the server closed"
                " during training: create it again"
            )

    def close(self) -> None:
        """Close the connection. A later use of the session opens another."""
        with self._lock:
            if self._connection is not None:
                self._connection.close()

    def _open(self) -> Connection:
        """Open a new connection, which has none of an earlier one's settings."""
        if unreported := self._unreported_loss:
            self._unreported_loss = None
            raise unreported
        return open_connection(self.conninfo)

    def _prepare_resumed(self, connection: Connection) -> None:
        """Give a new connection the lost one's settings, and check that its role is the same."""
        if self._settings and not self._pooled:
            connection.execute(settings.applying(self._settings, local=False).encode())
        script = "; ".join([*self.local_settings(), "SELECT current_user::text"])
        [(role,)] = connection.execute(script.encode()).set_result(-1)
        if self.role not in (None, role):
            raise ConnectionFailed(f"a new one has the role {role}, and not {self.role}")

    def _resume(self, wait_seconds: float) -> None:
        try:
            connection = _open_with_retries(self.conninfo, wait_seconds)
            try:
                with translated_errors():
                    self._prepare_resumed(connection)
            except BaseException:
                connection.close()
                raise
        except Error as error:
            raise ConnectionFailed(
                f"the connection to PostgreSQL was lost, and could not be replaced: {error}"
            ) from None
        self._connection = connection
        self.resumptions += 1
        self.lost_tables += self._temporary_tables
        self._temporary_tables = []

    def _take_lost_table(self, sql: str) -> str | None:
        """Return a lost temporary table that `sql` names, if any, and take it off the list."""
        for table in self.lost_tables:
            if re.search(rf"(?<!\w){re.escape(table)}(?!\w)", sql, re.IGNORECASE):
                self.lost_tables.remove(table)
                return table
        return None


def _open_with_retries(conninfo: str, seconds: float) -> Connection:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(ConnectionFailed):
            return open_connection(conninfo)
        time.sleep(_RETRY_SECONDS)
    return open_connection(conninfo)


def _is_lost(connection: Connection) -> bool:
    """Return whether the connection is closed or the server has hung up. Nothing is sent."""
    with suppress(psycopg.OperationalError):
        if is_idle(connection):
            events = select.poll()
            events.register(connection.fileno(), select.POLLIN)
            while events.poll(0):
                connection.pgconn.consume_input()
    return connection.closed


def _keep_utf8(connection: Connection) -> None:
    """Set the encoding back to UTF-8 if a script has changed it, as pg_dump's scripts do."""
    state = connection.pgconn
    usable = state.transaction_status in (TransactionStatus.IDLE, TransactionStatus.INTRANS)
    if usable and state.parameter_status(b"client_encoding") != b"UTF8":
        connection.execute(b"SET client_encoding = 'UTF8'")

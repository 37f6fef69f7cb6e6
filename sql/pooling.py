"""Keep a user's settings in the client when a pooler lends each transaction another backend.

A pooler such as PgBouncer shares server processes, or *backends*, among its clients. A SET would
stay on one backend for other clients, and the user's next statement would lack the setting. So each
transaction first applies the settings that are kept here. On a rollback, PostgreSQL undoes them. On
a commit, the protocol message that holds the COMMIT also reads them back and restores the backend's
own, because a pooler takes a backend away only between messages.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice

import psycopg
from psycopg import Cursor
from psycopg.errors import ActiveSqlTransaction, InvalidTransactionTermination
from psycopg.pq import TransactionStatus

from joinfit.sql import settings
from joinfit.sql.connection import Connection, open_connection
from joinfit.sql.lexer import tokens
from joinfit.sql.pipeline import Row
from joinfit.sql.settings import SessionSettings
from joinfit.sql.transactions import is_idle, writing

_PROBES = 5
# libpq sends a pipeline in parts. The pooler must have all before the server ends the first.
_HEAD_START = "SELECT pg_catalog.pg_sleep(0.5)"
_READS_SETTINGS = re.compile(r"^SHOW\b|\b(pg_settings|client_connection_check_interval)\b", re.I)


def backend_pid(connection: Connection) -> int:
    """Return the process id of the backend that is serving the connection now."""
    [(pid,)] = connection.execute("SELECT pg_catalog.pg_backend_pid()")
    return int(pid)


def is_proxied(connection: Connection) -> bool:
    """Return whether there is a pooler, which greets clients with a process id of its own."""
    return backend_pid(connection) != connection.info.backend_pid


def shares_backends(connection: Connection, conninfo: str) -> bool:
    """Return whether the connection goes through a pooler in transaction mode.

    Such a pooler gives itself away in one of two ways. If it lends the backend that it used last,
    it gives ours to a second client. If it lends its backends in turn, it gives us a different one.
    """
    if not is_proxied(connection):
        return False
    first = backend_pid(connection)
    with closing(open_connection(conninfo)) as other:
        return any(
            backend_pid(connection) != first or backend_pid(other) == first for _ in range(_PROBES)
        )


class PooledSettings:
    """Runs a user's statements so that their settings outlast a transaction, but not on a backend.

    `listing` gives the query that lists a session's settings.
    """

    def __init__(self, listing: Callable[[], str]) -> None:
        self.values: SessionSettings = {}
        self._listing = listing
        self._unapplied = False  # whether the open transaction has yet to be given our values
        self._backend_settings: SessionSettings = {}  # what its backend had before that

    def execute(self, connection: Connection, sql: str) -> Cursor[Row]:
        """Run one of the user's statements under their settings, and keep any that it makes."""
        words = [token.key for token in islice(tokens(sql), 5)]
        try:
            if is_idle(connection):
                return self._when_idle(connection, sql, words)
            return self._in_users_transaction(connection, sql, words)
        finally:
            if is_idle(connection):
                self._unapplied = False

    def _when_idle(self, connection: Connection, sql: str, words: list[str]) -> Cursor[Row]:
        self._unapplied = True
        if words[0] in ("BEGIN", "START"):
            return connection.execute(f"{self._transaction_modes()}; {sql}".encode()).set_result(-1)
        if words[0] in ("COMMIT", "END", "ROLLBACK", "ABORT"):
            return connection.execute(sql.encode())
        if words[:2] == ["DISCARD", "ALL"]:
            self.values = {}
            return connection.execute(sql.encode())
        try:
            return self._in_own_transaction(connection, sql)
        except (ActiveSqlTransaction, InvalidTransactionTermination):
            return self._outside_transaction(connection, sql)

    @contextmanager
    def applied(self, connection: Connection) -> Iterator[None]:
        """Apply the user's settings to a block of joinfit's own statements, which change none."""
        if not is_idle(connection):
            self._apply(connection)
            yield
            return
        self._unapplied = False
        if not self.values:
            yield
            return
        with writing(connection):
            connection.execute(settings.applying(self.values, local=True).encode())
            yield

    def _apply(self, connection: Connection, watch_client: bool = True) -> None:
        """Give the open transaction our values, unless it has them."""
        if not self._unapplied or _failed(connection):
            return
        applying = settings.applying(self.values, local=False)
        watching = settings.WATCH_CLIENT if watch_client else ""
        cursor = connection.execute(f"{self._listing()}; {watching}; {applying}".encode())
        self._backend_settings, self._unapplied = dict(cursor), False

    def _in_own_transaction(self, connection: Connection, sql: str) -> Cursor[Row]:
        try:
            connection.execute(f"BEGIN; {self._transaction_modes()}".encode())
            # Whoever looks at the settings is to see the backend's and their own, and none of ours.
            self._apply(connection, watch_client=not _READS_SETTINGS.search(sql))
            cursor = connection.execute(sql.encode())
            self._commit(connection, "COMMIT")
        except BaseException:
            with suppress(psycopg.Error):
                connection.rollback()
            raise
        return cursor

    def _in_users_transaction(
        self, connection: Connection, sql: str, words: list[str]
    ) -> Cursor[Row]:
        commits = words[0] in ("COMMIT", "END") or words[:2] == ["PREPARE", "TRANSACTION"]
        if commits and not self._unapplied and not _failed(connection):
            if "CHAIN" in words and "NO" not in words:
                return self._commit_and_chain(connection)
            return self._commit(connection, sql)
        if commits or (words[0] in ("ROLLBACK", "ABORT") and "TO" not in words):
            self._unapplied = True  # for the next transaction, if it is chained to this one
        elif words[:2] != ["SET", "TRANSACTION"]:  # which must come before any query
            self._apply(connection)
        return connection.execute(sql.encode())

    def _commit(self, connection: Connection, commit: str) -> Cursor[Row]:
        """Commit, read the settings back into `values`, and restore the backend's own."""
        original, self._unapplied = self._backend_settings, True
        restoring = f"{settings.RESET}; {settings.applying(original, local=False)}"
        # The driver encodes text as the statement before may just have asked.
        cursor = connection.execute(f"{commit}\n; {self._listing()}; {restoring}")
        current: SessionSettings = dict(cursor.set_result(1))
        current.pop("client_encoding", None)
        self.values = {
            name: value
            for name, value in current.items()
            if name in self.values or value != original.get(name)
        }
        return cursor.set_result(0)

    def _commit_and_chain(self, connection: Connection) -> Cursor[Row]:
        """Do COMMIT AND CHAIN as a COMMIT and a BEGIN.

        The backend must be restored between the two transactions, or a later rollback would undo
        that.
        """
        [(isolation, read_only)] = connection.execute(
            "SELECT current_setting('transaction_isolation'),"
            " current_setting('transaction_read_only')"
        )
        cursor = self._commit(connection, "COMMIT")
        connection.execute(f"BEGIN; {_set_transaction(isolation, read_only)}".encode())
        return cursor

    def _outside_transaction(self, connection: Connection, sql: str) -> Cursor[Row]:
        """Run a statement such as VACUUM. A pooler keeps one backend for a whole pipeline."""
        if not self.values:
            return connection.execute(sql.encode())
        defaults = dict.fromkeys(reversed(self.values))  # the role first, for its rights
        resetting = settings.applying(defaults, local=False).encode()
        applying = settings.applying(self.values, local=False)
        with connection.pipeline() as pipeline:
            for before in ("BEGIN", _HEAD_START, applying, "COMMIT"):
                connection.execute(before.encode())
            try:
                return connection.execute(sql.encode())
            finally:
                # After an error the server skips to the next sync. `sync()` would wait for that
                # one, and the backend would be gone before it was reset.
                pipeline._enqueue_sync()
                connection.execute(resetting)

    def _transaction_modes(self) -> str:
        """Return a SET TRANSACTION for the user's default isolation and read-only mode.

        A transaction takes those defaults as it begins, which is before `_apply` can set them.
        """
        return _set_transaction(
            self.values.get("default_transaction_isolation"),
            self.values.get("default_transaction_read_only"),
        )


def _set_transaction(isolation: str | None, read_only: str | None) -> str:
    modes = [f"ISOLATION LEVEL {isolation}"] if isolation else []
    if read_only:
        modes.append("READ ONLY" if read_only == "on" else "READ WRITE")
    return f"SET TRANSACTION {', '.join(modes)}" if modes else ""


def _failed(connection: Connection) -> bool:
    return connection.info.transaction_status == TransactionStatus.INERROR

"""Reading in one read-only snapshot."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from joinfit.errors import Error, QueryError, Timeout
from joinfit.sql.connection import Connection
from joinfit.sql.crew import Crew, Task
from joinfit.sql.pipeline import Command, pipelined
from joinfit.sql.session import Session
from joinfit.sql.statement import BEGIN, Reader, Row, Statement
from joinfit.sql.transactions import is_idle

T = TypeVar("T")

ATTEMPTS = 4
_CONFLICT = "40001"  # a standby ends a transaction that holds up its replay
_CANCELLED = "57014"

# TRUNCATE and table rewrites ignore snapshots: a table that one of them replaced between the
# snapshot and our lock reads as empty. Its row in pg_class then names a file that is not its own.
_REPLACED = """
SELECT 1 FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'm') AND c.relfilenode <> 0
  AND c.relfilenode <> pg_relation_filenode(c.oid)
"""


class Snapshot:
    """Statements that all see the same rows. SQL is sent as it is: `%` means nothing here."""

    def __init__(self, connection: Connection, conninfo: str, max_connections: int) -> None:
        self._connection = connection
        self.max_connections = max_connections
        self._leader = Reader(connection)
        self._crew = Crew(self._leader, conninfo, max_connections - 1)

    @property
    def connection(self) -> Connection:
        """The connection, inside the snapshot's transaction."""
        self._begin()
        return self._connection

    def ask(self, commands: Sequence[Command]) -> list[list[Row]]:
        """The results of small commands, in one round trip."""
        with self._round_trip() as opening:
            sent = [*((sql, ()) for sql in opening), *commands]
            found: list[list[Row]] = [[] for _ in sent]
            for number, row in pipelined(self._connection, sent):
                if row is not None:
                    found[number].append(row)
        return found[len(opening) :]

    def expect(self, pages: int) -> None:
        """Say how large the largest table is, so that no helper is hired who would come late."""
        self._crew.pages = pages

    def rows(self, sql: str) -> list[Row]:
        """The whole result, read in binary."""
        return self.connection.execute(sql.encode(), binary=True).fetchall()

    def results(self, queries: Sequence[str]) -> list[list[Row]]:
        """The results of several small queries, in one round trip."""
        if not queries:
            return []
        with self._round_trip() as opening:
            cursor = self._connection.execute("\n;".join([*opening, *queries]).encode())
        results = (cursor.set_result(place) for place in range(-len(queries), 0))
        return [result.fetchall() if result.description is not None else [] for result in results]

    def stream(self, sql: str) -> Generator[Row, None, None]:
        """The result a row at a time, for queries whose rows are packed blocks."""
        with closing(Reader(self.connection).stream(Statement(sql))) as rows:
            yield from (row for _, row in rows if row is not None)

    def run(self, work: Sequence[Task]) -> None:
        """Run statements side by side. Each one's rows go to its callback, on any thread."""
        self._begin()
        self._crew.run(work)

    def cancel(self) -> None:
        """Stop whatever the server is doing for this snapshot. Any thread may call this."""
        self._crew.cancel()
        self._leader.cancel()

    def close(self) -> None:
        self._crew.close()

    def _begin(self) -> None:
        if is_idle(self._connection):
            self.ask([])

    @contextmanager
    def _round_trip(self) -> Iterator[list[str]]:
        """Gives the statements that begin the transaction, unless it has begun."""
        started = time.monotonic()
        yield BEGIN.split("; ") if is_idle(self._connection) else []
        if not self._connection.info.host.startswith("/"):  # a socket in a folder is never far
            self._crew.latency = min(self._crew.latency, time.monotonic() - started)


def read_snapshot(
    session: Session,
    work: Callable[[Snapshot], T],
    *,
    max_connections: int = 1,
    deadline: float | None = None,
) -> T:
    """Run `work` in one snapshot, and release it. `deadline` is a `time.monotonic()` value.

    `work` is run again, in a new snapshot, if the server did not keep the first one whole.
    """
    for _ in range(ATTEMPTS - 1):
        try:
            return _attempt(session, work, max_connections, deadline)
        except QueryError as error:
            if error.sqlstate != _CONFLICT:
                raise
    return _attempt(session, work, max_connections, deadline)


def _attempt(
    session: Session, work: Callable[[Snapshot], T], max_connections: int, deadline: float | None
) -> T:
    with session.connection() as connection:
        if not is_idle(connection):
            raise QueryError("a transaction is open: COMMIT or ROLLBACK it before using a model")
        snapshot = Snapshot(connection, session.conninfo, max_connections)
        try:
            with _cancelled_at(deadline, snapshot):
                try:
                    result = work(snapshot)
                except Error:
                    # A replaced table reads as empty, and may be what the work complains of.
                    if _status(connection) == TransactionStatus.INTRANS:
                        _check_whole(snapshot)
                    raise
                _check_whole(snapshot)
                return result
        finally:
            snapshot.close()
            _release(connection)


def _status(connection: Connection) -> TransactionStatus:
    return connection.info.transaction_status


def _check_whole(snapshot: Snapshot) -> None:
    """This ends the transaction."""
    if snapshot.results([_REPLACED, "ROLLBACK"])[0]:
        raise QueryError("a table kept being truncated or rewritten while it was read", _CONFLICT)


def _release(connection: Connection) -> None:
    if _status(connection) == TransactionStatus.ACTIVE:
        # An abandoned stream still holds the connection, so it cannot be used again.
        Reader(connection).cancel()
        connection.close()
    with suppress(psycopg.Error):
        connection.rollback()


@contextmanager
def _cancelled_at(deadline: float | None, snapshot: Snapshot) -> Iterator[None]:
    if deadline is None:
        yield
        return
    finished = threading.Event()

    def watch() -> None:
        # A request to cancel is lost if it falls between two statements, so it is repeated.
        while not finished.wait(max(deadline - time.monotonic(), 0.05)):
            snapshot.cancel()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except (psycopg.Error, QueryError) as error:
        if error.sqlstate == _CANCELLED and time.monotonic() >= deadline:
            raise Timeout("the job ran past its timeout while PostgreSQL was reading") from None
        raise
    finally:
        finished.set()
        watcher.join()

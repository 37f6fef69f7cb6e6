"""Read in one read-only snapshot, so that every pass over a query sees the same rows.

`read_snapshot` is the entry point. The transaction begins with the first statement, in the same
round trip. When it ends, `changes` checks for what a snapshot does not hide, such as a TRUNCATE,
and the work is repeated if there was any.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from joinfit.errors import QueryError, Timeout
from joinfit.sql.changes import end_and_find_change
from joinfit.sql.connection import Connection
from joinfit.sql.deadline import until
from joinfit.sql.parallel import ParallelReader, ReadTask
from joinfit.sql.pipeline import Command, pipelined
from joinfit.sql.session import Session
from joinfit.sql.statement import BEGIN, BinaryStatement, Reader, Row
from joinfit.sql.transactions import is_idle

T = TypeVar("T")

ATTEMPTS = 4
_CONFLICT = "40001"  # a standby ends a transaction that holds up its replay
_CANCELLED = "57014"
_RECANCEL_SECONDS = 0.05

_SNAPSHOT_FACTS = "SELECT xid(pg_snapshot_xmin(pg_current_snapshot()))::text, current_user::text"


class InconsistentRead(QueryError):
    """The statements of one snapshot did not all see the same rows, so it is read again."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the query was read {ATTEMPTS} times, and each time {cause}:"
            " try again later, or copy its rows to a table and use that",
            _CONFLICT,
        )


class Snapshot:
    """Runs statements that all see the same rows. SQL is sent as it is: `%` means nothing here."""

    def __init__(self, session: Session, connection: Connection, max_connections: int) -> None:
        self._session = session
        self._connection = connection
        self.max_connections = max_connections
        self._leader = Reader(connection)
        self._readers = ParallelReader(self._leader, session.conninfo, max_connections - 1)
        self._horizon = ""  # the oldest transaction that the snapshot cannot see
        self._queries: list[str] = []  # every query that was described, which includes the user's
        self._postponed: list[Command] = []
        self._postponed_results: list[list[Row]] = []

    @property
    def connection(self) -> Connection:
        """The connection, inside the snapshot's transaction."""
        self._begin()
        return self._connection

    def ask(self, commands: Sequence[Command]) -> list[list[Row]]:
        """Run commands that give few rows in one round trip, and return the rows of each."""
        postponed, self._postponed = self._postponed, []
        for query in (sql for sql, parameters in commands if parameters is None):
            self._session.refuse_lost_tables(query)
            self._queries.append(query)
        with self._round_trip() as opening:
            sent = [*((sql, ()) for sql in opening), *commands, *postponed]
            found: list[list[Row]] = [[] for _ in sent]
            for number, row in pipelined(self._connection, sent):
                if row is not None:
                    found[number].append(row)
        if opening:
            self._note_begun(*found[len(opening) - 1][0])
        end = len(opening) + len(commands)
        self._postponed_results += found[end:]
        return found[len(opening) : end]

    def postpone(self, commands: Sequence[Command]) -> None:
        """Have the next `ask` send these commands too, so that they cost no round trip."""
        self._postponed += commands

    def postponed_results(self) -> list[list[Row]]:
        """Return the results of the commands that were given to `postpone`."""
        if self._postponed:
            self.ask([])
        return self._postponed_results

    def expect(self, pages: int) -> None:
        """Give the size of the largest table, which decides whether more connections would pay."""
        self._readers.pages = pages

    def rows(self, sql: str) -> list[Row]:
        """Run one query, and return all its rows, read in binary."""
        return self.connection.execute(sql.encode(), binary=True).fetchall()

    def results(self, queries: Sequence[str]) -> list[list[Row]]:
        """Run queries that give few rows in one round trip, and return the rows of each.

        Unlike `ask`, this reads results as text, so it suits any type and any statement.
        """
        if not queries:
            return []
        with self._round_trip() as opening:
            found = self._results([*opening, *queries])
        if opening:
            self._note_begun(*found[-len(queries) - 1][0])
        return found[-len(queries) :]

    def stream(self, sql: str) -> Generator[Row, None, None]:
        """Yield a query's rows one at a time, for queries whose rows are packed blocks."""
        with closing(Reader(self.connection).stream(BinaryStatement(sql))) as rows:
            yield from (row for _, row in rows if row is not None)

    def run(self, work: Sequence[ReadTask]) -> None:
        """Run statements side by side. Each one's rows go to its callback, on any thread."""
        self._begin()
        self._readers.run(work)

    def cancel(self) -> None:
        """Stop whatever the server is doing for this snapshot. Any thread may call this."""
        self._readers.cancel()
        self._leader.cancel()

    def end(self) -> None:
        """End the transaction. Raise `InconsistentRead` if what it read changed under it."""
        if _status(self._connection) != TransactionStatus.INTRANS:
            return
        if changed := end_and_find_change(self._results, self._horizon, self._queries):
            raise InconsistentRead(f"{changed} changed meanwhile")

    def close(self) -> None:
        """Disconnect any extra connections."""
        self._readers.close()

    def _results(self, queries: Sequence[str]) -> list[list[Row]]:
        """Return the rows of each statement, without beginning a transaction."""
        cursor = self._connection.execute("\n;".join(queries).encode())
        return [
            [] if result.description is None else result.fetchall() for result in cursor.results()
        ]

    def _note_begun(self, horizon: str, role: str) -> None:
        self._horizon = horizon
        self._session.role = role

    def _begin(self) -> None:
        if is_idle(self._connection):
            self.ask([])

    @contextmanager
    def _round_trip(self) -> Iterator[list[str]]:
        """Time a round trip, and yield the statements that begin the transaction, if any."""
        started = time.monotonic()
        if is_idle(self._connection):
            # The session's settings come before ours, so that ours win.
            begin, *ours = BEGIN.split("; ")
            yield [begin, *self._session.local_settings(), *ours, _SNAPSHOT_FACTS]
        else:
            yield []
        if not self._connection.info.host.startswith("/"):  # a Unix socket has no latency
            self._readers.latency = min(self._readers.latency, time.monotonic() - started)


def read_snapshot(
    session: Session,
    work: Callable[[Snapshot], T],
    *,
    max_connections: int = 1,
    deadline: float | None = None,
) -> T:
    """Run `work` in one snapshot, and release it. `deadline` is a `time.monotonic()` value.

    `work` is run again, in a new snapshot, if its statements may not all have seen the same rows,
    or if a standby ended the transaction.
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
    with session.bare_connection() as connection:
        if not is_idle(connection):
            raise QueryError("a transaction is open: COMMIT or ROLLBACK it before using a model")
        snapshot = Snapshot(session, connection, max_connections)
        try:
            with _cancelled_at(deadline, snapshot):
                try:
                    result = work(snapshot)
                except Exception:
                    snapshot.end()  # a change under the snapshot may be the real cause
                    raise
                snapshot.end()
                return result
        finally:
            snapshot.close()
            _release(connection)


def _status(connection: Connection) -> TransactionStatus:
    return connection.info.transaction_status


def _release(connection: Connection) -> None:
    if _status(connection) == TransactionStatus.ACTIVE:
        # An abandoned stream still holds the connection, so it cannot be used again.
        Reader(connection).cancel()
        connection.close()
    with suppress(psycopg.Error):
        connection.rollback()


@contextmanager
def _cancelled_at(deadline: float | None, snapshot: Snapshot) -> Iterator[None]:
    """Cancel the snapshot's statements from the deadline on, and report that as `Timeout`."""
    if deadline is None:
        yield
        return
    finished = threading.Event()

    def watch() -> None:
        # A request to cancel is lost if it falls between two statements, so it is repeated.
        while not finished.wait(max(deadline - time.monotonic(), _RECANCEL_SECONDS)):
            snapshot.cancel()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        with until(deadline):
            yield
    except (psycopg.Error, QueryError) as error:
        if error.sqlstate == _CANCELLED and time.monotonic() >= deadline:
            raise Timeout("the job ran past its timeout while PostgreSQL was reading") from None
        raise
    finally:
        finished.set()
        watcher.join()

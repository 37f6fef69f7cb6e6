"""Extra connections that share the leader's snapshot and take work from its queue."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing

import psycopg

from joinfit.errors import ConnectionFailed
from joinfit.sql.connection import open_connection
from joinfit.sql.quoting import literal
from joinfit.sql.statement import BEGIN, Reader, Row, Statement

Task = tuple[Statement, Callable[[Row], None]]

# An exclusive lock that queues behind the leader blocks a helper, which the leader waits for.
LOCK_TIMEOUT = "200ms"

_EXPORT = """
SELECT pg_export_snapshot(), current_user::text, ARRAY(
  SELECT ARRAY[name, current_setting(name)] FROM pg_settings
  WHERE source = 'session' AND context = 'user' AND name NOT LIKE 'transaction%')
"""


class Crew:
    """Helpers are never needed: whatever one cannot do, or never comes to do, the leader does."""

    def __init__(self, leader: Reader, conninfo: str, size: int) -> None:
        self._leader = leader
        self._conninfo = conninfo
        self._unhired = size
        self._changed = threading.Condition()
        self._queue: deque[Task] = deque()
        self._busy: set[Reader] = set()
        self._failure: BaseException | None = None
        self._closed = False

    def run(self, tasks: Sequence[Task]) -> None:
        shared = [task for task in tasks if task[0].portable]
        own = deque(task for task in tasks if not task[0].portable)
        self._hire(len(shared) - (not own))
        with self._changed:
            self._queue.extend(shared)
            self._changed.notify_all()
        try:
            while task := self._next_for_leader(own):
                statement, consume = task
                with closing(self._leader.stream(statement)) as rows:
                    for row in rows:
                        consume(row)
        except BaseException:
            self._abandon()
            if self._failure is not None:
                raise self._failure from None
            raise
        self._leader.apply({})

    def cancel(self) -> None:
        for helper in list(self._busy):
            helper.cancel()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _hire(self, wanted: int) -> None:
        count = min(wanted, self._unhired)
        if count <= 0:
            return
        self._unhired -= count
        [(snapshot, role, settings)] = self._leader.connection.execute(_EXPORT).fetchall()
        settings += [("role", role), ("lock_timeout", LOCK_TIMEOUT)]
        calls = ", ".join(f"set_config({literal(n)}, {literal(v)}, true)" for n, v in settings)
        setup = f"{BEGIN}; SET TRANSACTION SNAPSHOT {literal(snapshot)}; SELECT {calls}"
        for _ in range(count):
            threading.Thread(target=self._help, args=(setup,), daemon=True).start()

    def _next_for_leader(self, own: deque[Task]) -> Task | None:
        with self._changed:
            self._changed.wait_for(lambda: self._failure or own or self._queue or not self._busy)
            if self._failure is not None:
                raise self._failure
            waiting = own or self._queue
            return waiting.popleft() if waiting else None

    def _abandon(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            while self._busy:
                self.cancel()
                self._changed.wait(0.05)

    def _help(self, setup: str) -> None:
        try:
            with closing(open_connection(self._conninfo)) as connection:
                connection.execute(setup.encode())
                helper = Reader(connection)
                while self._work_once(helper):
                    pass
                connection.rollback()
        except (psycopg.Error, ConnectionFailed):
            pass

    def _work_once(self, helper: Reader) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._queue)
            if self._closed:
                return False
            statement, consume = task = self._queue.popleft()
            self._busy.add(helper)
        begun = False
        try:
            with closing(helper.stream(statement)) as rows:
                for row in rows:
                    begun = True
                    consume(row)
            return True
        except BaseException as error:
            with self._changed:
                if not begun:
                    self._queue.append(task)  # if the fault is the query's, the leader meets it
                elif not self._closed:
                    self._failure = error
            return False
        finally:
            with self._changed:
                self._busy.remove(helper)
                self._changed.notify_all()

"""Extra connections that share the leader's snapshot and take work from its queue."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from math import ceil, inf

import psycopg

from joinfit.errors import ConnectionFailed
from joinfit.sql.connection import open_connection
from joinfit.sql.pipeline import LARGE
from joinfit.sql.quoting import literal
from joinfit.sql.statement import BEGIN, BinaryStatement, Reader, Row

ReadTask = tuple[BinaryStatement, Callable[[Row], None]]

# An exclusive lock that queues behind the leader blocks a helper, which the leader waits for.
LOCK_TIMEOUT = "200ms"

_FAR = 0.003  # seconds for a round trip, from which on they matter more than an even load
_TRIPS_TO_HIRE = 6  # to export the snapshot, connect and join it
_SAVED_PER_PAGE = 15e-6  # seconds, by a second connection

_EXPORT = """
SELECT pg_export_snapshot(), current_user::text, ARRAY(
  SELECT ARRAY[name, current_setting(name)] FROM pg_settings
  WHERE source = 'session' AND context = 'user' AND name NOT LIKE 'transaction%')
"""


class ParallelReader:
    """Helpers are never needed: whatever one cannot do, or never comes to do, the leader does."""

    def __init__(self, leader: Reader, conninfo: str, size: int) -> None:
        self._leader = leader
        self._conninfo = conninfo
        self.latency = inf  # the quickest round trip so far
        self.pages = inf  # of the largest table to be read, if that is known
        self._unhired = size
        self._hired = 0
        self._share = 1  # of the queue, that a connection takes at a time
        self._changed = threading.Condition()
        self._queue: deque[ReadTask] = deque()
        self._busy: set[Reader] = set()
        self._failure: BaseException | None = None
        self._closed = False

    def run(self, tasks: Sequence[ReadTask]) -> None:
        shared = [task for task in tasks if task[0].portable]
        own = deque(task for task in tasks if not task[0].portable)
        far = _FAR < self.latency < inf
        if not far or self.pages * _SAVED_PER_PAGE > _TRIPS_TO_HIRE * self.latency:
            self._hire(len(shared) - (not own))
        with self._changed:
            self._share = ceil(len(shared) / (self._hired + 1)) if far or not self._hired else 1
            if far or not self._hired:
                own.extend(shared[: self._share])
                del shared[: self._share]
            self._queue.extend(shared)
            self._changed.notify_all()
        try:
            while batch := self._next_for_leader(own):
                with closing(self._leader.stream(*(task[0] for task in batch))) as rows:
                    for number, row in rows:
                        if row is not None:
                            batch[number][1](row)
        except BaseException:
            self._abandon()
            if self._failure is not None:
                raise self._failure from None
            raise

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
        self._hired += count
        [(snapshot, role, settings)] = self._leader.connection.execute(_EXPORT).fetchall()
        settings += [("role", role), ("lock_timeout", LOCK_TIMEOUT)]
        calls = ", ".join(f"set_config({literal(n)}, {literal(v)}, true)" for n, v in settings)
        setup = f"{BEGIN}; SET TRANSACTION SNAPSHOT {literal(snapshot)}; SELECT {calls}"
        for _ in range(count):
            threading.Thread(target=self._help, args=(setup,), daemon=True).start()

    def _next_for_leader(self, own: deque[ReadTask]) -> list[ReadTask]:
        with self._changed:
            self._changed.wait_for(lambda: self._failure or own or self._queue or not self._busy)
            if self._failure is not None:
                raise self._failure
            return _batch(own, len(own)) or _batch(self._queue, self._share)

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
            batch = _batch(self._queue, self._share)
            self._busy.add(helper)
        done, begun = 0, False
        try:
            with closing(helper.stream(*(task[0] for task in batch))) as rows:
                for number, row in rows:
                    begun = row is not None
                    if row is None:
                        done += 1
                    else:
                        batch[number][1](row)
            return True
        except BaseException as error:
            with self._changed:
                if not begun:
                    self._queue.extend(batch[done:])  # if the query is at fault, the leader fails
                elif not self._closed:
                    self._failure = error
            return False
        finally:
            with self._changed:
                self._busy.remove(helper)
                self._changed.notify_all()


def _batch(tasks: deque[ReadTask], most: int) -> list[ReadTask]:
    """Take the tasks for one round trip. A large upload goes alone."""
    batch: list[ReadTask] = []
    size = 0
    while tasks and len(batch) < most:
        size += tasks[0][0].size
        if batch and size >= LARGE:
            break
        batch.append(tasks.popleft())
    return batch

"""Read one snapshot over several connections.

The user's connection is the leader. Each helper is a thread with a connection of its own, which
imports the leader's snapshot and takes statements from a shared queue. Only *portable* statements,
which give the same rows on any such connection, go in that queue. The leader runs the rest.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from math import ceil, inf

import psycopg

from joinfit.errors import ConnectionFailed
from joinfit.sql.connection import open_connection
from joinfit.sql.pipeline import LARGE_PARAMETER_BYTES
from joinfit.sql.quoting import literal
from joinfit.sql.statement import BEGIN, BinaryStatement, Reader, Row

# A statement, and the function that is called with each of its rows.
ReadTask = tuple[BinaryStatement, Callable[[Row], None]]

# An exclusive lock that queues behind the leader blocks a helper, which the leader waits for.
LOCK_TIMEOUT = "200ms"

# Above this round-trip time, saving round trips matters more than balancing the load.
_HIGH_LATENCY_SECONDS = 0.003
_ROUND_TRIPS_TO_OPEN = 6  # to export the snapshot, connect and join it
_SECONDS_SAVED_PER_PAGE = 15e-6  # by a second connection

_EXPORT_SNAPSHOT = """
SELECT pg_export_snapshot(), current_user::text, ARRAY(
  SELECT ARRAY[name, current_setting(name)] FROM pg_settings
  WHERE source = 'session' AND context = 'user' AND name NOT LIKE 'transaction%')
"""


class ParallelReader:
    """Runs statements on the leader and on up to `max_helpers` more connections.

    Helpers only add speed. If one cannot connect, or fails before it has read anything, the leader
    does its work.
    """

    def __init__(self, leader: Reader, conninfo: str, max_helpers: int) -> None:
        self._leader = leader
        self._conninfo = conninfo
        self.latency = inf  # seconds for the quickest round trip so far
        self.pages = inf  # the size of the largest table to be read, if that is known
        self._unopened = max_helpers
        self._opened = 0
        self._batch_size = 1  # how many tasks a connection takes from the queue at a time
        self._state_changed = threading.Condition()
        self._queue: deque[ReadTask] = deque()
        self._busy: set[Reader] = set()
        self._failure: BaseException | None = None
        self._closed = False

    def run(self, tasks: Sequence[ReadTask]) -> None:
        """Run all the tasks, and return when the last has ended. Callbacks run on any thread."""
        shared = [task for task in tasks if task[0].portable]
        for_leader = deque(task for task in tasks if not task[0].portable)
        high_latency = _HIGH_LATENCY_SECONDS < self.latency < inf
        seconds_saved = self.pages * _SECONDS_SAVED_PER_PAGE
        if not high_latency or seconds_saved > _ROUND_TRIPS_TO_OPEN * self.latency:
            # A leader with no work of its own takes one of the shared tasks.
            self._open_helpers(len(shared) if for_leader else len(shared) - 1)
        with self._state_changed:
            if high_latency or not self._opened:
                # Each connection sends an equal share of the tasks in one round trip.
                self._batch_size = ceil(len(shared) / (self._opened + 1))
                for_leader.extend(shared[: self._batch_size])
                del shared[: self._batch_size]
            else:
                self._batch_size = 1
            self._queue.extend(shared)
            self._state_changed.notify_all()
        try:
            while batch := self._next_for_leader(for_leader):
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
        """Cancel the statements that the helpers are running."""
        for helper in list(self._busy):
            helper.cancel()

    def close(self) -> None:
        """Tell the helpers to disconnect."""
        with self._state_changed:
            self._closed = True
            self._state_changed.notify_all()

    def _open_helpers(self, wanted: int) -> None:
        """Start more helpers, with the leader's snapshot, role and settings."""
        count = min(wanted, self._unopened)
        if count <= 0:
            return
        self._unopened -= count
        self._opened += count
        [(snapshot, role, settings)] = self._leader.connection.execute(_EXPORT_SNAPSHOT).fetchall()
        settings += [("role", role), ("lock_timeout", LOCK_TIMEOUT)]
        calls = ", ".join(
            f"set_config({literal(name)}, {literal(value)}, true)" for name, value in settings
        )
        setup = f"{BEGIN}; SET TRANSACTION SNAPSHOT {literal(snapshot)}; SELECT {calls}"
        for _ in range(count):
            threading.Thread(target=self._run_helper, args=(setup,), daemon=True).start()

    def _next_for_leader(self, for_leader: deque[ReadTask]) -> list[ReadTask]:
        """Wait for the leader's next tasks. There are none once every connection has finished."""
        with self._state_changed:
            self._state_changed.wait_for(
                lambda: self._failure or for_leader or self._queue or not self._busy
            )
            if self._failure is not None:
                raise self._failure
            return _take_batch(for_leader, len(for_leader)) or _take_batch(
                self._queue, self._batch_size
            )

    def _abandon(self) -> None:
        """Stop the helpers, and wait until none of them can call a callback any more."""
        with self._state_changed:
            self._closed = True
            self._state_changed.notify_all()
            while self._busy:
                self.cancel()
                self._state_changed.wait(0.05)

    def _run_helper(self, setup: str) -> None:
        try:
            with closing(open_connection(self._conninfo)) as connection:
                connection.execute(setup.encode())
                helper = Reader(connection)
                while self._run_batch(helper):
                    pass
                connection.rollback()
        except (psycopg.Error, ConnectionFailed):
            pass  # the leader does this helper's work

    def _run_batch(self, helper: Reader) -> bool:
        """Run a helper's next tasks, and return whether it should go on."""
        with self._state_changed:
            self._state_changed.wait_for(lambda: self._closed or self._queue)
            if self._closed:
                return False
            batch = _take_batch(self._queue, self._batch_size)
            self._busy.add(helper)
        done = 0
        begun = False  # whether the current task's callback has had a row, so it cannot be rerun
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
            with self._state_changed:
                if not begun:
                    self._queue.extend(batch[done:])  # if the query is at fault, the leader fails
                elif not self._closed:
                    self._failure = error
            return False
        finally:
            with self._state_changed:
                self._busy.remove(helper)
                self._state_changed.notify_all()


def _take_batch(tasks: deque[ReadTask], most: int) -> list[ReadTask]:
    """Take the tasks for one round trip. A task with large parameters goes alone."""
    batch: list[ReadTask] = []
    size = 0
    while tasks and len(batch) < most:
        size += tasks[0][0].size
        if batch and size >= LARGE_PARAMETER_BYTES:
            break
        batch.append(tasks.popleft())
    return batch

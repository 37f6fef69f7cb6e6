"""The worker, which leases one job at a time and supervises the process that runs it.

A *lease* is one attempt's exclusive right to a job, which lapses unless the worker's heartbeats
renew it (see `lease.py`). The *spare* is a process that is forked and warmed up before a job comes.
"""

import gc
import logging
import os
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.model_types import MODEL_TYPES
from joinfit.engine.registry import schema
from joinfit.engine.worker.attempt import run_attempt
from joinfit.engine.worker.lease import WORKER_NAME, Ending, Lease, end_strays
from joinfit.engine.worker.process import JobProcess, RunJob
from joinfit.engine.worker.spare import Spare
from joinfit.errors import ConnectionFailed, JobError, QueryError
from joinfit.sql.connection import Connection, conninfo_of
from joinfit.sql.pooling import shares_backends
from joinfit.sql.session import Session

_log = logging.getLogger("joinfit.worker")

_HEARTBEAT_SECONDS = 0.5
_QUEUE_POLL_SECONDS = 1.0  # when no notification comes
_MEMORY_POLL_SECONDS = 0.05
_SPARE_LIFE_SECONDS = 60.0  # a changed password, which we cannot see, takes effect this soon
_MAX_RETRY_SECONDS = 2.0
_CHECKPOINT_LIFE = timedelta(days=7)
# SQLSTATE classes: connection, rollback, insufficient resources and operator intervention.
_TRANSIENT_ERRORS = ("08", "40", "53", "57")
# A peer that vanishes without a word is noticed in half a minute, not in two hours.
_KEEPALIVES = {"keepalives_idle": "15", "keepalives_interval": "5", "keepalives_count": "3"}
_LAZY_IMPORTS = (
    "joinfit.engine.scoring.sql.scorer_rows",
    "scipy.sparse.csgraph",
    "scipy.special",
    "sqlglot.dialects.postgres",
)
_SETUP = """
SET search_path = pg_catalog, pg_temp; SET default_transaction_isolation = 'read committed';
SET statement_timeout = 0; SET lock_timeout = 0; SET jit = off; LISTEN joinfit_jobs
"""
_ANY_JOB_QUEUED = """
SELECT FROM joinfit.job j
WHERE owner = session_user::text AND status = 'queued' AND joinfit._refusal(j) IS NULL LIMIT 1
"""


@dataclass(frozen=True)
class WorkerSettings:
    """The options of `joinfit worker`."""

    checkpoints: Path
    lease: float  # seconds of silence after which a worker is presumed dead
    memory_limit: int | None = None  # of a job's process
    drain: bool = False  # leave when the queue is empty
    lean: bool = False  # do not keep Torch loaded


class Worker:
    """Runs the queued jobs of the role that it logs in as."""

    def __init__(self, target: object, settings: WorkerSettings) -> None:
        self._conninfo = make_conninfo("", **_KEEPALIVES | conninfo_to_dict(conninfo_of(target)))
        self._session = Session(make_conninfo(self._conninfo, application_name=WORKER_NAME))
        self._settings = settings
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._listening: Connection | None = None
        self._notified = self._stopping = False
        self._unreleased: tuple[Lease, Ending] | None = None  # an outcome yet to be recorded
        self._spare: JobProcess | None = None
        self._signals, self._signal_writer = socket.socketpair()

    def run(self) -> None:
        """Run jobs until SIGTERM or SIGINT, through any number of server restarts."""
        with self._stopped_by_signals():
            with self._connection() as connection:  # a first failure is one of configuration
                role = connection.info.user
            _load_models(lean=self._settings.lean)
            self._forget_old_checkpoints()
            _log.info("ready for the jobs of role %s", role)
            pause = 0.0
            while self._unreleased or not self._stopping:
                try:
                    with self._connection() as connection:
                        pause = 0.0
                        self._step(connection)
                except (ConnectionFailed, QueryError) as error:
                    if (
                        isinstance(error, QueryError)
                        and (error.sqlstate or "")[:2] not in _TRANSIENT_ERRORS
                    ):
                        raise
                    if self._stopping:
                        break  # another worker will find that this one has gone
                    if not pause:
                        _log.warning("%s; trying again", error)
                    pause = min(2 * pause + 0.05, _MAX_RETRY_SECONDS)
                    self._sleep(pause)

    def _step(self, connection: Connection) -> None:
        """Do the next thing: record an outcome, run a job, or wait for one."""
        if self._unreleased:
            self._release(connection, *self._unreleased)
            return
        self._notified = False
        schema.is_present(connection)  # a schema that has moved on is left to newer workers
        lease = Lease.claim(connection, self._name, timedelta(seconds=self._settings.lease))
        if lease:
            self._unreleased = lease, Ending("lost", "its worker lost touch with the server")
        end_strays(connection)
        if lease:
            _log.info("job %s: attempt %s", lease.job, lease.attempt)
            self._unreleased = lease, self._supervise(connection, lease)
        elif self._settings.drain and not connection.execute(_ANY_JOB_QUEUED).rowcount:
            self._stopping = True
        elif not self._notified:
            self._spare = self._ready_process(connection)
            self._sleep(_QUEUE_POLL_SECONDS, connection)

    def _supervise(self, connection: Connection, lease: Lease) -> Ending:
        """Run a job in its process, renewing the lease and watching its memory until it ends."""
        limit = self._settings.memory_limit
        process, self._spare = self._ready_process(connection), None
        try:
            process.start(lease)
            last_heartbeat, shown = time.monotonic(), process.progress
            while (ending := process.poll()) is None:
                if self._stopping:
                    return Ending("returned", "its worker was stopped")
                if limit and process.memory > limit:
                    return Ending(
                        "failed",
                        f"the job ran out of memory: its worker allows {limit / 2**20:,.0f} MB",
                    )
                # New progress is sent sooner than a plain heartbeat.
                pause = _HEARTBEAT_SECONDS if process.progress == shown else _HEARTBEAT_SECONDS / 5
                if self._notified or time.monotonic() - last_heartbeat >= pause:
                    self._notified, last_heartbeat, shown = (
                        False,
                        time.monotonic(),
                        process.progress,
                    )
                    if not lease.renew(connection, shown):
                        return Ending("returned")  # it was cancelled, or another worker has it
                self._sleep(_MEMORY_POLL_SECONDS, connection, process)
            return ending
        finally:
            process.close()

    def _ready_process(self, connection: Connection) -> JobProcess:
        """Return the spare process if it is alive and recent, and else fork a new one."""
        if spare := self._spare:
            if spare.poll() is None and time.monotonic() - spare.forked_at < _SPARE_LIFE_SECONDS:
                return spare
            self._spare = None
            spare.close()
        return JobProcess(self._prepare, [connection.fileno()])

    def _prepare(self, job_has_come: Callable[[], bool]) -> RunJob:
        """Warm up, and return the function that runs a job. This runs in the job's process."""
        spare, limit = Spare(self._conninfo, job_has_come), self._settings.memory_limit
        return lambda lease, report: run_attempt(
            lease, spare, self._checkpoints(lease), limit, report
        )

    def _release(self, connection: Connection, lease: Lease, ending: Ending) -> None:
        """Record how an attempt ended, and clean up after it."""
        status = lease.release(connection, ending)
        self._unreleased = None
        end_strays(connection)
        if status in ("done", "failed", "cancelled"):
            shutil.rmtree(self._checkpoints(lease), ignore_errors=True)
        reason = f": {ending.reason}" if ending.reason and status in ("failed", "queued") else ""
        _log.info("job %s: %s%s", lease.job, status or "no longer this worker's", reason)
        if ending.outcome == "returned" and ending.reason and not self._stopping:
            self._sleep(_QUEUE_POLL_SECONDS)  # the server is full

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """Hold the worker's own connection. A new one is checked, and made to listen for jobs."""
        with self._session.connection() as connection:
            if connection is not self._listening:
                [(login, role)] = connection.execute("SELECT session_user, current_user")
                if login != role:
                    raise JobError(
                        f"this connection logs in as {login} and then sets its role to {role},"
                        " which a job could undo: log in as the role whose jobs are to be run"
                    )
                self._refuse_pooling(connection)
                connection.execute(_SETUP)
                schema.prepare_for_writing(connection)
                connection.add_notify_handler(lambda _: setattr(self, "_notified", True))
                self._listening = connection
            yield connection

    def _refuse_pooling(self, connection: Connection) -> None:
        """Refuse a transaction pooler, through which a job's settings would reach others."""
        if shares_backends(connection, self._conninfo):
            raise JobError(
                "this connection goes through a pooler in transaction mode:"
                " a worker must connect directly, or in session mode"
            )

    def _sleep(self, seconds: float, connection: Connection | None = None, *others: Any) -> None:
        """Wait, but not past a signal, a notification, or news from `others`."""
        sources = [self._signals, *others, *([connection.fileno()] if connection else [])]
        ready = wait(sources, seconds)
        if self._signals in ready:
            self._signals.recv(4096)
        if connection and connection.fileno() in ready:
            connection.pgconn.consume_input()
            while connection.pgconn.notifies():
                self._notified = True

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            self._stopping = True

        self._signal_writer.setblocking(False)
        wakeup = signal.set_wakeup_fd(self._signal_writer.fileno())
        handlers = {
            number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            signal.set_wakeup_fd(wakeup)
            for number, handler in handlers.items():
                signal.signal(number, handler)
            for resource in (self._spare, self._session, self._signals, self._signal_writer):
                if resource:
                    resource.close()

    def _checkpoints(self, lease: Lease) -> Path:
        return self._settings.checkpoints / f"job-{lease.key}"

    def _forget_old_checkpoints(self) -> None:
        """Delete the checkpoints of jobs that ended on another machine, or unobserved."""
        with suppress(OSError):
            for folder in self._settings.checkpoints.glob("job-????????-????-????-????-*"):
                if time.time() - folder.stat().st_mtime > _CHECKPOINT_LIFE.total_seconds():
                    shutil.rmtree(folder, ignore_errors=True)


def _load_models(*, lean: bool) -> None:
    """Import once what each job's process would otherwise import."""
    for model_type in MODEL_TYPES.values():
        for name in model_type.modules:
            import_module(name)
    for name in _LAZY_IMPORTS:
        import_module(name)
    if not lean:
        with suppress(ImportError):  # a job that needs Torch will say that it is missing
            import_module("joinfit.graph.fitting")
    with one_blas_thread():  # which finds the libraries, once
        pass
    gc.freeze()  # or a job's first collection would copy every page that it shares with us

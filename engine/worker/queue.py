"""Submit, list, await and cancel jobs. This is the submitter's side of the queue."""

import time
from contextlib import closing
from datetime import datetime, timedelta
from typing import NamedTuple

from joinfit.engine.frames import Rows
from joinfit.engine.progress import Progress
from joinfit.engine.registry import schema
from joinfit.engine.worker.rules import job_statements
from joinfit.errors import JobError, StatementError, Timeout
from joinfit.sql.session import Session
from joinfit.sql.transactions import is_idle, writing


class JobState(NamedTuple):
    """The state of a job, as a row of the view `joinfit.jobs`."""

    id: int
    status: str
    progress: str | None
    error: str | None
    models: list[str]
    owner: str
    submitter: str
    attempts: int
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    duration: timedelta | None
    worker: str | None
    output: str
    statement: str


_JOBS = f"SELECT {', '.join(JobState._fields)} FROM joinfit.jobs".encode()


class Queue:
    """The jobs that a session's role can see."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def submit(
        self, script: str, owner: str | None = None, idempotent: bool = False, max_attempts: int = 3
    ) -> int:
        """Check a script, queue it, and return the job's id."""
        job_statements(script)  # a mistake is reported now, not when a worker gets to it
        with self._session.connection() as connection:
            schema.prepare_for_writing(connection)
            [(job,)] = connection.execute(
                "SELECT joinfit.submit(%s, %s, %s, %s::integer)",
                (script, owner, idempotent, max_attempts),
            )
        return int(job)

    def listing(self) -> Rows[JobState]:
        """List the jobs, oldest first."""
        with self._session.connection() as connection:
            present = schema.is_present(connection)
            query = _JOBS + b" ORDER BY id"
            rows = connection.execute(query, binary=True).fetchall() if present else []
        return Rows(map(JobState._make, rows), JobState._fields)

    def state(self, job: int) -> JobState:
        """Read a job's state, or raise `JobError` if this role has no such job."""
        self._check_registry(job)
        return self._state(job)

    def cancel(self, job: int) -> bool:
        """Stop a job. Return False if it had ended already."""
        self.state(job)
        with self._session.connection() as connection, writing(connection):
            [(stopped,)] = connection.execute("SELECT joinfit.cancel(%s)", (job,))
        return bool(stopped)

    def wait(self, job: int, progress: Progress, timeout: float | None = None) -> JobState:
        """Poll until a job is done, and return its state. Any other end raises `JobError`."""
        with self._session.connection() as connection:
            if not is_idle(connection):
                raise StatementError("a job cannot be awaited inside a transaction: COMMIT first")
        self._check_registry(job)
        start, shown = time.monotonic(), None
        with closing(progress):
            while (state := self._state(job)).status in ("queued", "running"):
                waited = time.monotonic() - start
                if timeout is not None and waited >= timeout:
                    raise Timeout(f"job {job} is still {state.status} ({state.progress})")
                if state.progress != shown:
                    shown = state.progress
                    progress.stage(f"job {job}: {shown}")
                time.sleep(min(0.002 + waited / 20, 1))  # adds at most about 5% to the wait
        if state.status == "failed":
            raise JobError(f"job {job} failed: {state.error}")
        if state.status == "cancelled":
            raise JobError(f"job {job} was cancelled")
        return state

    def _check_registry(self, job: int) -> None:
        with self._session.connection() as connection:
            if not schema.is_present(connection):
                raise _missing(job)

    def _state(self, job: int) -> JobState:
        with self._session.connection() as connection:
            row = connection.execute(_JOBS + b" WHERE id = %s", (job,), binary=True).fetchone()
        if row is None:
            raise _missing(job)
        return JobState(*row)


def _missing(job: int) -> JobError:
    return JobError(f"you have no job {job}")

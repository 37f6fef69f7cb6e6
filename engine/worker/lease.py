"""A lease: one attempt's exclusive right to a job, which lapses unless it is renewed.

The SQL functions that are called here are in sql/schema/leases.sql.
"""

import hashlib
import secrets
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, NamedTuple, Self
from uuid import UUID

from joinfit.engine.registry.schema import storable
from joinfit.sql.connection import Connection

WORKER_NAME = "joinfit worker"  # the application_name by which the schema knows a worker

_CLAIM = """
SELECT id, key, attempts, statement, statements_done, idempotent,
       search_path, time_zone, date_style, is_retraining
FROM joinfit._claim_job(%s, %s, %s)
"""
_ADVANCE = "SELECT joinfit._advance_job(%s, %s, %s::integer, %s, %s, %s, %s::integer, %s)"
# A backend whose last query began before this one was named for a lease that this one can see.
_END_STRAYS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = session_user AND backend_type = 'client backend'
  AND coalesce(query_start, backend_start) < now()
  AND application_name ~ '^joinfit job [0-9]+ [0-9a-f]{8}$'
  AND application_name NOT IN (
      SELECT format('joinfit job %s %s', id, left(encode(lease, 'hex'), 8)) FROM joinfit.job
      WHERE lease IS NOT NULL AND status IN ('running', 'done'))
"""


class Ending(NamedTuple):
    """How an attempt ended.

    A "lost" job is queued again at the cost of an attempt, and a "returned" one at no cost.
    """

    outcome: Literal["done", "failed", "lost", "returned"]
    reason: str | None = None
    output: str = ""


@dataclass(frozen=True)
class Lease:
    """A claimed job, and the secret token that proves the claim to the database."""

    token: bytes = field(repr=False)
    term: timedelta  # how long the lease lasts after each renewal
    job: int
    key: UUID  # names the job's checkpoints: unlike its id, it is unique across databases
    attempt: int
    script: str
    statements_done: int
    idempotent: bool
    search_path: str
    time_zone: str
    date_style: str
    is_retraining: bool

    @classmethod
    def claim(cls, connection: Connection, worker: str, term: timedelta) -> Self | None:
        """Take the next job that this role may run, for `term`. Return None if there is none."""
        token = secrets.token_bytes(32)
        row = connection.execute(_CLAIM, (token, worker, term), binary=True).fetchone()
        return None if row is None else cls(token, term, *row)

    @property
    def application_name(self) -> str:
        """The name of this attempt's connections, which no other attempt shares."""
        return f"joinfit job {self.job} {hashlib.sha256(self.token).hexdigest()[:8]}"

    def label(self, connection: Connection) -> None:
        """Give a connection this attempt's `application_name`. It may have been opened earlier."""
        connection.execute(
            "SELECT pg_catalog.set_config('application_name', %s, false)", (self.application_name,)
        )

    def renew(self, connection: Connection, progress: str) -> bool:
        """Send a heartbeat, and return whether the attempt should go on."""
        [(status,)] = connection.execute(
            "SELECT joinfit._renew_job(%s, %s, %s, %s)", (self.job, self.token, self.term, progress)
        )
        return status in ("running", "done")

    def advance(
        self,
        connection: Connection,
        *,
        done: int | None = None,
        finished: bool = False,
        model: str | None = None,
        output: str = "",
        unrepeatable_line: int | None = None,
        failure: str | None = None,
    ) -> None:
        """Record progress in the job's row. If the job is no longer ours, the transaction fails.

        `done` is the number of statements that are complete, and `unrepeatable_line` is the line
        of one that must not run twice.
        """
        step = done, finished, model, storable(connection, output), unrepeatable_line, failure
        connection.execute(_ADVANCE, (self.job, self.token, *step))

    def release(self, connection: Connection, ending: Ending) -> str | None:
        """Give the job up, and return its status. None means that another worker has it."""
        ending = ending._replace(output=storable(connection, ending.output))
        [(status,)] = connection.execute(
            "SELECT joinfit._release_job(%s, %s, %s, %s, %s)", (self.job, self.token, *ending)
        )
        return None if status is None else str(status)


def end_strays(connection: Connection) -> None:
    """End the backends that this role's finished attempts have left, on any worker."""
    connection.execute(_END_STRAYS)

"""Run one attempt at a job, in the job's own process.

A job may be tried again after its worker dies. So each model is stored in the same transaction that
marks its statement as done, and that transaction fails if the lease has gone to another worker.

The *lease* is this attempt's exclusive right to the job, which lapses unless the worker renews it.
"""

import re
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from joinfit.engine.fitted.model import Model
from joinfit.engine.job import Job
from joinfit.engine.progress import Progress
from joinfit.engine.record import Record
from joinfit.engine.registry import Registry
from joinfit.engine.registry.storing import keep_unstored_model
from joinfit.engine.retraining.columns import with_trained_columns
from joinfit.engine.retraining.promotion import not_promoted
from joinfit.engine.statements.display import result_text
from joinfit.engine.statements.parser import Plain, Statement
from joinfit.engine.statements.script import errors_placed_at, run_statement
from joinfit.engine.statements.summary import record_text
from joinfit.engine.trainer import ModelTrainer, TrainingRequest
from joinfit.engine.worker.lease import Ending, Lease
from joinfit.engine.worker.rules import is_repeatable, job_statements
from joinfit.engine.worker.spare import Spare
from joinfit.errors import ConnectionFailed, Error, StatementError
from joinfit.sql.connection import Connection
from joinfit.sql.session import Session
from joinfit.sql.settings import WATCH_CLIENT_ALWAYS
from joinfit.sql.transactions import writing

_SECONDS_BETWEEN_REPORTS = 0.25
_MAX_OUTPUT_ROWS = 100  # of a query's result, in the job's output
# libpq gives no SQLSTATE for a connection that is refused.
_SERVER_FULL = re.compile("^cannot connect.*(too many (clients|connections)|connection slots)")
_LEASE_LOST = "55000"  # the SQLSTATE of a job that was cancelled, or went to another worker
_MAX_OUTPUT_LENGTH = 100_000  # characters, between two steps


def run_attempt(
    lease: Lease,
    spare: Spare,
    checkpoints: Path,
    memory_limit: int | None,
    report: Callable[[str], None],
) -> Ending:
    """Run what is left of a job, and return how it ended. Progress lines go to `report`."""
    journal = _Journal(lease, report)
    session = spare.session(lease.application_name)
    try:
        with closing(session):
            statements = job_statements(lease.script)
            session.prepare_with(partial(_prepare_connection, lease))
            _run_statements(
                _WorkerTrainer(session, journal, checkpoints, memory_limit), journal, statements
            )
    except ConnectionFailed as error:
        return Ending("returned" if _SERVER_FULL.search(str(error)) else "lost", str(error))
    except Error as error:
        if getattr(error, "sqlstate", None) != _LEASE_LOST:
            # The worker deletes the checkpoints when the job ends, and this folder after a week.
            keep_unstored_model(error, checkpoints.with_name(f"{checkpoints.name}-unstored"))
        place = f"line {error.line}: " if error.line else ""
        return Ending("failed", _storable(f"{place}{error}"), journal.take_output())
    except MemoryError:
        return Ending("failed", "the job ran out of memory", journal.take_output())
    except Exception as error:
        traceback.print_exc()
        reason = f"joinfit failed with {type(error).__name__}; the worker's log has the details"
        return Ending("failed", reason, journal.take_output())
    return Ending("done")


def _prepare_connection(lease: Lease, connection: Connection) -> None:
    """Mark a connection as this attempt's, and give it the submitter's settings."""
    lease.label(connection)
    lease.advance(connection)  # from now on the schema knows this connection as a job's
    connection.execute(WATCH_CLIENT_ALWAYS.encode())
    # Dates are read in the submitter's order of fields, but the driver needs ISO output.
    order = lease.date_style.rpartition(" ")[2]
    connection.execute(
        "SELECT set_config('TimeZone', %s, false), set_config('DateStyle', %s, false),"
        " set_config('search_path', %s, false)",
        (lease.time_zone, f"ISO, {order}", lease.search_path),
    )


def _run_statements(
    trainer: ModelTrainer, journal: "_Journal", statements: list[Statement]
) -> None:
    """Run the job from its first statement, which rebuilds the session after an earlier attempt.

    The model statements that an earlier attempt completed are skipped.
    """
    lease = journal.lease
    for number, statement in enumerate(statements, 1):
        replayed = number <= lease.statements_done
        if replayed and not isinstance(statement, Plain):
            continue
        journal.begin(statement, number, last=number == len(statements))
        if isinstance(statement, Plain) and not (lease.idempotent or is_repeatable(statement)):
            with errors_placed_at(statement), trainer.session.connection() as connection:
                journal.mark_unrepeatable(connection, statement.line)
        result = run_statement(trainer, statement)
        if isinstance(statement, Plain) and statement.tokens[0].key in ("RESET", "DISCARD"):
            with trainer.session.connection() as connection:
                lease.label(connection)
        if replayed:
            journal.take_output()  # the job has it from an earlier attempt
        elif not journal.recorded:
            journal.add_output(result_text(statement, result, _MAX_OUTPUT_ROWS))
    if trainer.in_transaction:
        raise StatementError("the job ends inside a transaction, which was rolled back: add COMMIT")
    if not journal.recorded:
        with trainer.session.connection() as connection:
            journal.record(connection)


class _Journal(Progress):
    """Writes the job's progress and output to its row, in step with its statements."""

    def __init__(self, lease: Lease, report: Callable[[str], None]) -> None:
        self.lease = lease
        self.recorded = False  # whether the current statement has recorded its own effect
        self._report = report
        self._output: list[str] = []
        self._number = 0  # of the current statement, counted from 1
        self._last = False
        self._marked_unrepeatable = False
        self._subject = ""  # the model's name, or the line of plain SQL
        self._stage, self._total, self._done = "", 0, 0
        self._reported_at = 0.0

    def begin(self, statement: Statement, number: int, *, last: bool) -> None:
        """Start on the job's statement `number`, which counts from 1."""
        self._number, self._last, self.recorded = number, last, False
        self._subject = f"line {statement.line}" if isinstance(statement, Plain) else statement.name
        self.stage("running")

    def mark_unrepeatable(self, connection: Connection, line: int) -> None:
        """Commit that the job may not be tried again, before SQL that is unsafe to repeat."""
        # BEGIN counts as such SQL, so no rollback can take the mark away.
        if not self._marked_unrepeatable:
            self.lease.advance(connection, unrepeatable_line=line)
            self._marked_unrepeatable = True

    def record(
        self, connection: Connection, model: str | None = None, failure: str | None = None
    ) -> None:
        """Mark the current statement done, in the transaction that holds its effect.

        With a `failure`, the effect stays, but the job ends as failed.
        """
        output = self.take_output()
        self.lease.advance(
            connection,
            done=self._number,
            finished=self._last,
            model=model,
            output=output,
            failure=failure,
        )
        self.recorded = True

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """Put the output back if a transaction that called `record` fails, so it is not lost."""
        output = list(self._output)
        try:
            yield
        except Error:
            self._output = output
            raise

    def add_output(self, text: str) -> None:
        """Add a line to the output that the job's row has yet to receive."""
        self._output.append(f"{text}\n")

    def take_output(self) -> str:
        """Return the output since the last call, cut to a length that can be stored."""
        text, self._output = "".join(self._output), []
        return _storable(
            text if len(text) <= _MAX_OUTPUT_LENGTH else f"{text[:_MAX_OUTPUT_LENGTH]}...\n"
        )

    def stage(self, name: str, total: int | None = None) -> None:
        self._stage, self._total, self._done = name, total or 0, 0
        self._send()

    def advance(self, units: int) -> None:
        self._done += units
        if time.monotonic() - self._reported_at >= _SECONDS_BETWEEN_REPORTS:
            self._send()

    def notice(self, text: str) -> None:
        self.add_output(f"notice: {text}")

    def _send(self) -> None:
        self._reported_at = time.monotonic()
        share = f" {self._done / self._total:.0%}" if self._total else ""
        self._report(f"{self._subject}: {self._stage}{share}")


class _FencedRegistry(Registry):
    """Changes a model only together with the job's row, and only while the lease holds."""

    def __init__(self, session: Session, journal: _Journal) -> None:
        super().__init__(session)
        self._journal = journal

    def store(
        self, name: str, record: Record, *, overwrite: bool, held_back: str | None = None
    ) -> Record:
        with self._fenced() as connection:
            stored = super().store(name, record, overwrite=overwrite, held_back=held_back)
            # Indexes are built now. At COMMIT they would keep the job's row from being cancelled.
            connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
            self._journal.add_output(record_text(stored))
            failure = str(not_promoted(name, stored.version, held_back)) if held_back else None
            self._journal.record(connection, name, failure)
        return stored

    def drop(self, name: str, *, if_exists: bool) -> bool:
        with self._fenced() as connection:
            if dropped := super().drop(name, if_exists=if_exists):
                self._journal.add_output("DROP MODEL")
                self._journal.record(connection)
        return dropped

    @contextmanager
    def _fenced(self) -> Iterator[Connection]:
        """Open a transaction in which a model and the job's row are changed together."""
        with (
            self._journal.undone_on_failure(),
            self._session.connection() as connection,
            writing(connection),
        ):
            # A process that freezes here must not keep its locks for longer than its lease.
            connection.execute(
                "SELECT set_config('idle_in_transaction_session_timeout', %s, true)",
                (f"{self._journal.lease.term.total_seconds():.3f}s",),
            )
            yield connection


class _WorkerTrainer(ModelTrainer):
    """Trains under the worker's checkpoint folder and memory limit, which are not recorded."""

    def __init__(
        self, session: Session, journal: _Journal, checkpoints: Path, memory_limit: int | None
    ) -> None:
        super().__init__(session, journal)
        self.registry = _FencedRegistry(session, journal)
        self._checkpoints, self._memory_limit = checkpoints, memory_limit
        self._is_retraining = journal.lease.is_retraining

    def train(self, name: str | None, request: TrainingRequest, *, overwrite: bool) -> Model:
        if name is not None and self._is_retraining:
            request = self._as_retraining(name, request)
        return super().train(name, request, overwrite=overwrite)

    def _as_retraining(self, name: str, request: TrainingRequest) -> TrainingRequest:
        """Keep to the current version's columns, and ask for a comparison with that version."""
        current = self.registry.load(name, with_parts=False)
        with super()._job(request) as job:
            queries = job.read(
                lambda snapshot: with_trained_columns(snapshot, request.queries, current)
            )
        query = queries.pop("query")
        return replace(
            request, query=query, options=request.options | queries, promote="unless_much_worse"
        )

    @contextmanager
    def _job(self, request: TrainingRequest) -> Iterator[Job]:
        options = dict(request.options)
        if self._memory_limit:
            wanted = options["memory_limit"] or self._memory_limit // 2
            options["memory_limit"] = min(wanted, self._memory_limit)
        if "checkpoint" in options:
            try:
                self._checkpoints.mkdir(mode=0o700, parents=True, exist_ok=True)
                options["checkpoint"] = str(self._checkpoints)
            except OSError as error:
                self.progress.notice(f"the worker cannot keep checkpoints: {error.strerror}")
        with super()._job(replace(request, options=options)) as job:
            yield job


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "?")

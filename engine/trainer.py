"""Turn a query and the user's options into a job, run it, and store the model that it gives.

The Python API, job files and the worker all go through `ModelTrainer`.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from joinfit.engine.fitted.model import Model
from joinfit.engine.job import Job
from joinfit.engine.model_types import (
    MODEL_TYPES,
    check_model_type,
    refuse_misplaced_options,
)
from joinfit.engine.options import (
    check_options,
    lowered,
    recorded,
)
from joinfit.engine.progress import Progress
from joinfit.engine.record import Record
from joinfit.engine.registry import Registry, check_name
from joinfit.engine.registry.store import reported_as_damage
from joinfit.engine.registry.storing import store_once
from joinfit.engine.retraining.inputs import recording_inputs
from joinfit.engine.retraining.promotion import Promotion, not_promoted, reason_to_hold_back
from joinfit.errors import Error, LimitError, RegistryError, StatementError, TrainingError
from joinfit.sql.select import one_select
from joinfit.sql.session import Session
from joinfit.sql.transactions import is_idle


@dataclass(frozen=True)
class TrainingRequest:
    """What to train, checked as far as it can be without a database."""

    model_type: str
    query: str
    options: dict[str, Any]
    promote: Promotion = "always"

    @classmethod
    def check(cls, query: object, given: Mapping[str, Any]) -> Self:
        """Check a query and options, and fill in the defaults. Nothing is sent to the server."""
        options = lowered(given)
        model_type = check_model_type(options.pop("model_type", None))
        select = one_select(query)
        refuse_misplaced_options(model_type, options)
        return cls(model_type, select, check_options(options, MODEL_TYPES[model_type].options))

    @property
    def queries(self) -> dict[str, str]:
        """The model's query under "query", and each option that is a query under its name."""
        others = {
            option.name: self.options[option.name]
            for option in MODEL_TYPES[self.model_type].options
            if option.kind == "query" and self.options[option.name]
        }
        return {"query": self.query, **others}


class ModelTrainer:
    """Trains, explains, loads and drops models on one session, for the API and for scripts."""

    def __init__(self, session: Session, progress: Progress) -> None:
        self.session = session
        self.progress = progress
        self.registry = Registry(session)

    def train(self, name: str | None, request: TrainingRequest, *, overwrite: bool) -> Model:
        """Train a model, and store it unless `name` is None.

        If it cannot be stored, the error that is raised has it as its `model`.
        """
        resumptions = self.session.resumptions
        with self._job(request) as job, self.session.resumable():
            if name is not None:
                self.registry.check_can_store(check_name(name), overwrite=overwrite)
            current = self._version_to_match(name, request)
            with self.session.connection() as connection:  # `retrain` reads '01/06/24' by it
                job.facts["date_style"] = connection.info.parameter_status("DateStyle")
            job.observer = partial(recording_inputs, job, request.queries)
            record = MODEL_TYPES[request.model_type].train(job)
            if record.vertices:  # a table model that reads these vectors is tied to them by this
                job.facts["fingerprint"] = secrets.token_hex(16)
            record = replace(
                record,
                parameters=job.facts | record.parameters,
                model_type=request.model_type,
                query=request.query,
                options=recorded(request.options),
                notices=job.notices,
                timings=job.timings,
            )
            held_back = None if current is None else reason_to_hold_back(current, record)
            if name is not None:
                version = self._store_trained(job, name, record, overwrite, held_back)
                record = replace(record, name=name, version=version)
            for clean_up in job.clean_ups:
                clean_up()
            self.session.resume_if_lost()
            if self.session.resumptions > resumptions:
                self._report_resumption()
        if held_back:
            raise not_promoted(str(name), record.version, held_back)
        return self._model(record)

    def _store_trained(
        self, job: Job, name: str, record: Record, overwrite: bool, held_back: str | None
    ) -> int | None:
        self.progress.stage("storing the model")
        try:
            return job.publish(
                lambda: store_once(
                    self.session,
                    self.registry,
                    name,
                    record,
                    overwrite=overwrite,
                    held_back=held_back,
                )
            )
        except (Error, MemoryError) as cause:
            if isinstance(cause, TrainingError):  # the model is at fault, or rank 0 has it
                raise
            error = cause if isinstance(cause, Error) else LimitError("out of memory while storing")
            error.model = self._model(replace(record, name=name))  # it has no version
            error.add_note(
                "The model was trained. It is this error's `model`: pass it to db.store."
            )
            raise error from None

    def _report_resumption(self) -> None:
        text = "the server closed the connection, and a new one has the same role and settings"
        if self.session.lost_tables:
            text += f", but not the temporary tables: {', '.join(self.session.lost_tables)}"
        self.progress.notice(text)

    def _version_to_match(self, name: str | None, request: TrainingRequest) -> Record | None:
        """Return the current version, if the new one must be compared with it."""
        if name is None or request.promote == "always":
            return None
        return self.registry.load(name, with_parts=False)

    def store(self, name: str, record: Record, *, overwrite: bool) -> Model:
        """Store a model that was trained already, here or in another database."""
        with reported_as_damage(name):
            self._model(record)  # a record that its type cannot read is not stored
        self.registry.check_can_store(check_name(name), overwrite=overwrite)
        return self._model(self.registry.store(name, record, overwrite=overwrite))

    def explain(self, request: TrainingRequest) -> str:
        """Return the plan by which a request would be trained, without training it."""
        with self._job(request) as job:
            return MODEL_TYPES[request.model_type].explain(job)

    def load(self, name: str, version: int | None = None) -> Model:
        """Read a stored model, by default in its current version."""
        record = self.registry.load(name, version)
        with reported_as_damage(name):
            return self._model(record)

    @property
    def in_transaction(self) -> bool:
        """Whether the user has a transaction open on the session."""
        with self.session.bare_connection() as connection:
            return not is_idle(connection)

    def _model(self, record: Record) -> Model:
        if record.model_type not in MODEL_TYPES:
            raise RegistryError(f"this joinfit has no model type {record.model_type!r}: upgrade it")
        return MODEL_TYPES[record.model_type].model_class(record, self.session)

    @contextmanager
    def _job(self, request: TrainingRequest) -> Iterator[Job]:
        if self.in_transaction:
            raise StatementError(
                "a model cannot be trained or explained inside a transaction, because it is read"
                " in a snapshot of its own: COMMIT first"
            )
        try:
            yield Job(
                self.session, request.query, request.options, self.registry.load, self.progress
            )
        except MemoryError:
            raise LimitError(
                "out of memory: lower memory_limit, or train a smaller model"
            ) from None
        finally:
            self.progress.close()

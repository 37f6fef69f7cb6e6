"""From a query and the user's options to a job, and from a job to a stored model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from joinfit.engine.job import Job
from joinfit.engine.models import (
    MODEL_TYPES,
    check_model_type,
    model_class,
    refuse_misplaced_options,
)
from joinfit.engine.models.base import Model
from joinfit.engine.models.verdicts import baseline_notice
from joinfit.engine.options import (
    COMMON_OPTIONS,
    check_options,
    lowered,
    recorded,
)
from joinfit.engine.progress import Progress
from joinfit.engine.record import Record
from joinfit.engine.registry import Registry, check_name
from joinfit.engine.registry.store import whole
from joinfit.engine.statements.query import one_select
from joinfit.errors import LimitError, RegistryError, StatementError
from joinfit.sql.session import Session
from joinfit.sql.transactions import is_idle


@dataclass(frozen=True)
class Training:
    """What to train, checked as far as it can be without a database."""

    model_type: str
    query: str
    options: dict[str, Any]

    @classmethod
    def check(cls, query: object, given: Mapping[str, Any]) -> Self:
        options = lowered(given)
        model_type = check_model_type(options.pop("model_type", None))
        select = one_select(query)
        refuse_misplaced_options(model_type, options)
        declared = COMMON_OPTIONS + model_class(model_type).OPTIONS
        return cls(model_type, select, check_options(options, declared))


class Trainer:
    """Trains, explains, loads and drops models on one session, for the API and for scripts."""

    def __init__(self, session: Session, progress: Progress) -> None:
        self.session = session
        self.progress = progress
        self.registry = Registry(session)

    def train(self, name: str | None, training: Training, *, overwrite: bool) -> Model:
        with self._job(training) as job:
            if name is not None:
                self.registry.check_can_store(check_name(name), overwrite=overwrite)
            with self.session.connection() as connection:  # `retrain` reads '01/06/24' by it
                job.facts["date_style"] = connection.info.parameter_status("DateStyle")
            record = model_class(training.model_type).train(job)
            if notice := baseline_notice(record.metrics):
                job.notice(notice)
            record = replace(
                record,
                parameters=job.facts | record.parameters,
                model_type=training.model_type,
                query=training.query,
                options=recorded(training.options),
                notices=job.notices,
                timings=job.timings,
            )
            if name is not None:
                self.progress.stage("storing")
                version = job.publish(
                    lambda: self.registry.store(name, record, overwrite=overwrite).version
                )
                record = replace(record, name=name, version=version)
        return self._model(record)

    def store(self, name: str, record: Record, *, overwrite: bool) -> Model:
        """Store a model that was trained already, here or in another database."""
        with whole(name):
            self._model(record)  # a record that its type cannot read is not stored
        self.registry.check_can_store(check_name(name), overwrite=overwrite)
        return self._model(self.registry.store(name, record, overwrite=overwrite))

    def explain(self, training: Training) -> str:
        with self._job(training) as job:
            return model_class(training.model_type).explain(job)

    def load(self, name: str, version: int | None = None) -> Model:
        record = self.registry.load(name, version)
        with whole(name):
            return self._model(record)

    @property
    def in_transaction(self) -> bool:
        with self.session.connection() as connection:
            return not is_idle(connection)

    def _model(self, record: Record) -> Model:
        if record.model_type not in MODEL_TYPES:
            raise RegistryError(f"this joinfit has no model type {record.model_type!r}: upgrade it")
        return model_class(record.model_type)(record, self.session)

    @contextmanager
    def _job(self, training: Training) -> Iterator[Job]:
        if self.in_transaction:
            raise StatementError(
                "a model cannot be trained or explained inside a transaction, because it is read"
                " in a snapshot of its own: COMMIT first"
            )
        try:
            yield Job(
                self.session, training.query, training.options, self.registry.load, self.progress
            )
        except MemoryError:
            raise LimitError(
                "out of memory: lower memory_limit, or train a smaller model"
            ) from None
        finally:
            self.progress.close()

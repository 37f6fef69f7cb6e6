"""From a query and the user's options to a job, and from a job to a model's record."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from joinfit.engine.job import Job
from joinfit.engine.models import MODEL_TYPES, model_class
from joinfit.engine.options import (
    COMMON_OPTIONS,
    Option,
    check_option,
    check_options,
    lowered,
    recorded,
    suggestion,
)
from joinfit.engine.progress import Progress
from joinfit.engine.record import Record
from joinfit.engine.statements.query import one_select
from joinfit.errors import LimitError, OptionError
from joinfit.sql.session import Session


@dataclass(frozen=True)
class Training:
    """What to train, checked as far as it can be without a database."""

    model_type: str
    query: str
    options: dict[str, Any]

    @classmethod
    def check(cls, query: object, given: Mapping[str, Any]) -> Self:
        options = lowered(given)
        kinds = Option("model_type", "text", choices=tuple(MODEL_TYPES))
        model_type = check_option(kinds, options.pop("model_type", None))
        if model_type is None:
            raise OptionError(f"option model_type is required: {suggestion('', MODEL_TYPES)}")
        select = one_select(query)
        declared = COMMON_OPTIONS + model_class(model_type).OPTIONS
        return cls(model_type, select, check_options(options, declared))

    @contextmanager
    def job(
        self, session: Session, load_record: Callable[[str], Record], progress: Progress
    ) -> Iterator[Job]:
        try:
            yield Job(session, self.query, dict(self.options), load_record, progress)
        except MemoryError:
            raise LimitError(
                "out of memory: lower memory_limit, or train a smaller model"
            ) from None
        finally:
            progress.close()

    def run(self, job: Job) -> Record:
        return replace(
            model_class(self.model_type).train(job),
            model_type=self.model_type,
            query=self.query,
            options=recorded(job.options),
            notices=job.notices,
            timings=dict(job.timings),
        )

    def explain(self, job: Job) -> str:
        return model_class(self.model_type).explain(job)

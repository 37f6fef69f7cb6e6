"""What every model type provides, and what every trained model offers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NoReturn, Self

from joinfit.engine.job import Job
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.sql.session import Session


class Model(ABC):
    """A trained model. A subclass is a model type."""

    OPTIONS: ClassVar[tuple[Option, ...]]  # the type's own, beside COMMON_OPTIONS

    def __init__(self, record: Record, session: Session) -> None:
        self.record = record
        self._session = session

    @classmethod
    @abstractmethod
    def train(cls, job: Job) -> Record:
        """Fit a model, and return the fields of its record that the model type fills in."""

    @classmethod
    @abstractmethod
    def explain(cls, job: Job) -> str:
        """Say what `train` would do, without doing it."""

    def __repr__(self) -> str:
        stored = "not stored" if self.name is None else f"{self.name!r}, version {self.version}"
        return f"<{self.record.model_type} model, {stored}>"

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> NoReturn:
        raise TypeError("a model holds a connection, so it cannot be pickled: use db.export_model")

    def _repr_html_(self) -> str | None:
        from joinfit.engine.report import for_notebook

        return for_notebook(self)

    def report(self, query: str | None = None) -> str:
        """One self-contained HTML page. With `query`, its metrics and curves are of those rows."""
        from joinfit.engine.report import page

        return page(self, query)

    @property
    def name(self) -> str | None:
        return self.record.name

    @property
    def version(self) -> int | None:
        return self.record.version

    @property
    def notices(self) -> list[str]:
        return self.record.notices

    @property
    def metrics(self) -> dict[str, Any]:
        return self.record.metrics

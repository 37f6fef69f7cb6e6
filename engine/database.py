"""The Python API: a database in which models are trained and kept."""

from typing import Any, Self

from joinfit.engine.models import model_class
from joinfit.engine.models.base import Model
from joinfit.engine.progress import Progress
from joinfit.engine.record import Record
from joinfit.engine.training import Training
from joinfit.errors import RegistryError
from joinfit.sql.session import Session


class Database:
    """One session on a database. `joinfit.connect` makes it."""

    def __init__(self, target: object = None, *, progress: bool | Progress = False) -> None:
        self._session = Session(target)
        self._progress = progress if isinstance(progress, Progress) else Progress()
        with self._session.connection():
            pass  # a server that cannot be reached is reported now

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def train(self, name: None, query: str, **options: Any) -> Model:
        """Train a model on the rows of `query`."""
        training = Training.check(query, options)
        with training.job(self._session, self._load, self._progress) as job:
            record = training.run(job)
        return model_class(record.model_type)(record, self._session)

    def explain(self, query: str, **options: Any) -> str:
        """Say how `train` would read `query`, without training."""
        training = Training.check(query, options)
        with training.job(self._session, self._load, self._progress) as job:
            return training.explain(job)

    def _load(self, name: str) -> Record:
        raise RegistryError(f"there is no model {name!r}")

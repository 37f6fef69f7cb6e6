"""The Python API: a database in which models are trained and kept."""

from collections import deque
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from psycopg import Cursor

from joinfit.engine.fitted.model import Model
from joinfit.engine.frames import Rows
from joinfit.engine.progress import LoggedProgress, Progress, shown_progress
from joinfit.engine.registry import ModelSummary, Version
from joinfit.engine.registry.archive import read_archive, write_archive
from joinfit.engine.statements.script import run_script
from joinfit.engine.trainer import ModelTrainer, TrainingRequest
from joinfit.engine.worker.queue import JobState, Queue
from joinfit.errors import RegistryError
from joinfit.sql.connection import translated_errors
from joinfit.sql.intervals import EpochIntervalLoader
from joinfit.sql.session import Session

if TYPE_CHECKING:
    from joinfit.engine.sample.dataset import Sample


class Database:
    """One session on a database. `joinfit.connect` makes it."""

    def __init__(self, target: object = None, *, progress: bool | Progress = False) -> None:
        if not isinstance(progress, Progress):
            progress = shown_progress() if progress else LoggedProgress()
        self._trainer = ModelTrainer(Session(target), progress)
        self._queue = Queue(self._trainer.session)
        with self._trainer.session.connection():
            pass  # a server that cannot be reached is reported now

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._trainer.session.close()

    def train(
        self, name: str | None, query: object, *, replace: bool = False, **options: Any
    ) -> Any:
        """Train a model on the rows of `query`, and store it unless `name` is None.

        The result is a `Model`, with the methods of its `model_type`.
        """
        return self._trainer.train(name, TrainingRequest.check(query, options), overwrite=replace)

    def explain(self, query: object, **options: Any) -> str:
        """Say how `train` would read `query`, without training."""
        return self._trainer.explain(TrainingRequest.check(query, options))

    def sample(self, query: object, **options: Any) -> "Sample":
        """Endless batches of uniform rows of `query`, whose join is never listed."""
        from joinfit.engine.sample.dataset import sample  # it imports Torch

        return sample(self._trainer.session, self._trainer.progress, query, options)

    def execute(self, script: str) -> Any:
        """Run statements as a job file does, and return the result of the last.

        That is a model for CREATE MODEL, text for EXPLAIN CREATE MODEL, a list of rows for SQL
        that returns them, and otherwise None.
        """
        last = deque(run_script(self._trainer, script), maxlen=1)
        result = last[0][1] if last else None
        if isinstance(result, Cursor):
            if result.description is None:
                return None
            result.adapters.register_loader("interval", EpochIntervalLoader)
            with translated_errors():
                return Rows(result.fetchall(), [column.name for column in result.description])
        return result

    def model(self, name: str, version: int | None = None) -> Any:
        """A version of a stored model, by default the current one."""
        return self._trainer.load(name, version)

    def models(self) -> Rows[ModelSummary]:
        """The stored models that this role can see."""
        return self._trainer.registry.listing()

    def drop(self, name: str, *, if_exists: bool = False) -> None:
        """Delete one of this role's models, with all its versions."""
        self._trainer.registry.drop(name, if_exists=if_exists)

    def store(self, name: str, model: Model, *, replace: bool = False) -> Any:
        """Store a model that is in hand, and return the stored one."""
        if not isinstance(model, Model):
            raise RegistryError(f"only a model can be stored, not {type(model).__name__}")
        return self._trainer.store(name, model.record, overwrite=replace)

    def versions(self, name: str) -> Rows[Version]:
        """The versions of a model that are kept, oldest first."""
        return self._trainer.registry.versions(name)

    def rollback(self, name: str, version: int | None = None) -> int:
        """Make a version current, by default the one before the current one. Returns its number."""
        return int(self._trainer.registry.call("rollback", name, version))

    def prune(self, name: str, keep: int = 1) -> int:
        """Delete all versions but the newest `keep` and the current one. Returns how many went."""
        return int(self._trainer.registry.call("prune", name, keep))

    def share(self, name: str, role: str, *, whole: bool = False) -> None:
        """Let a role and its members, or "public", use a model; or read the `whole` of it."""
        self._trainer.registry.call("share", name, role, whole)

    def unshare(self, name: str, role: str) -> None:
        self._trainer.registry.call("unshare", name, role)

    def export_model(
        self,
        name: str,
        path: str | PathLike[str],
        version: int | None = None,
        *,
        whole: bool = True,
    ) -> None:
        """Write a stored model to a file: the `whole` of it, or else what scoring needs."""
        registry = self._trainer.registry
        load = registry.load if whole else registry.load_for_scoring
        write_archive(load(name, version), Path(path))

    def import_model(
        self, path: str | PathLike[str], name: str | None = None, *, replace: bool = False
    ) -> Any:
        """Store the model in a file, by default under the name that it had, and return it."""
        record = read_archive(Path(path))
        return self._trainer.store(
            (record.name or "") if name is None else name, record, overwrite=replace
        )

    def submit(
        self,
        script: str,
        *,
        owner: str | None = None,
        idempotent: bool = False,
        max_attempts: int = 3,
    ) -> int:
        """Queue statements for a worker that logs in as `owner`, and return the job's id."""
        return self._queue.submit(script, owner, idempotent, max_attempts)

    def retrain(self, name: str) -> int:
        """Queue a model's statement again, and return the job's id."""
        return int(self._trainer.registry.call("retrain", name))

    def job(self, job: int) -> JobState:
        return self._queue.state(job)

    def jobs(self) -> Rows[JobState]:
        """The jobs that this role can see, oldest first."""
        return self._queue.listing()

    def wait(self, job: int, timeout: float | None = None) -> JobState:
        """Wait until a job is done. One that fails or is cancelled raises JobError."""
        return self._queue.wait(job, self._trainer.progress, timeout)

    def cancel(self, job: int) -> bool:
        """Stop a job. False means that it had ended already."""
        return self._queue.cancel(job)

    def migrate(self, grant: str | Iterable[str] | None = None) -> None:
        """Create or upgrade the joinfit schema, and let the roles in `grant` keep models in it.

        By default it is opened to all, unless its users have been chosen already.
        """
        self._trainer.registry.migrate([grant] if isinstance(grant, str) else grant)

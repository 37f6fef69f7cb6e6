"""The `Database` class, through which Python code trains, stores, shares and queues models."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast

from psycopg import Cursor

from joinfit.engine.api.training import TrainingMethods
from joinfit.engine.fitted.model import Model
from joinfit.engine.frames import Rows
from joinfit.engine.progress import LoggedProgress, Progress, shown_progress
from joinfit.engine.registry import ModelSummary, Version
from joinfit.engine.registry.archive import read_archive, write_archive
from joinfit.engine.statements.script import run_script
from joinfit.engine.trainer import ModelTrainer
from joinfit.engine.worker.queue import JobState, Queue
from joinfit.errors import RegistryError
from joinfit.sql.connection import translated_errors
from joinfit.sql.intervals import EpochIntervalLoader
from joinfit.sql.session import Session

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

    from joinfit.engine.api.option_types import QueryLike, SampleOptions
    from joinfit.engine.api.training import AnyModel
    from joinfit.engine.sample.dataset import Sample

ModelT = TypeVar("ModelT", bound=Model)


class Database(TrainingMethods):
    """A session on a PostgreSQL database, in which models are trained and kept.

    `joinfit.connect` makes one. All calls share one connection, so the settings and temporary
    tables that `execute` makes are there for `train`. Threads take turns on it. Close it with
    `close`, or use it in a `with` block.
    """

    def __init__(
        self, target: str | URL | Engine | None = None, *, progress: bool | Progress = False
    ) -> None:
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
        """Close the connection."""
        self._trainer.session.close()

    def sample(self, query: QueryLike, **options: Unpack[SampleOptions]) -> Sample:
        """Return endless batches of a query's rows, drawn uniformly without listing its join.

        Each batch is a dict with a NumPy array for each column. The result is also a Torch
        `IterableDataset`, and its `encoded()` gives tensors that are ready for a network.

            >>> batch = next(iter(db.sample("SELECT origin FROM flights", batch_size=256)))
        """
        from joinfit.engine.sample.dataset import sample  # it imports Torch

        return sample(self._trainer.session, self._trainer.progress, query, options)

    def execute(self, script: str) -> Any:
        """Run SQL and CREATE MODEL statements in order, and return the result of the last.

        That is a model for CREATE MODEL, the plan's text for EXPLAIN CREATE MODEL, `Rows` for SQL
        that returns rows, and otherwise None. The first error stops the script, and has its `line`.

            >>> [(count,)] = db.execute("SELECT count(*) FROM flights")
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

    def model(self, name: str, version: int | None = None) -> AnyModel:
        """Load a stored model, by default in its current version.

        Its class depends on the `model_type` that it was trained with. To have an editor offer only
        that type's methods, annotate the variable:

            >>> model: joinfit.LinearModel = db.model("delay")
        """
        return cast("AnyModel", self._trainer.load(name, version))

    def models(self) -> Rows[ModelSummary]:
        """List the stored models that this role can see, each in its current version."""
        return self._trainer.registry.listing()

    def drop(self, name: str, *, if_exists: bool = False) -> None:
        """Delete one of this role's models, with all its versions."""
        self._trainer.registry.drop(name, if_exists=if_exists)

    def store(self, name: str, model: ModelT, *, replace: bool = False) -> ModelT:
        """Store a model under a name, and return the stored one.

        The model may have been trained without a name, retuned, or loaded from another database. If
        the name is taken, `replace=True` stores it as the next version.
        """
        if not isinstance(model, Model):
            raise RegistryError(f"only a model can be stored, not {type(model).__name__}")
        return cast(ModelT, self._trainer.store(name, model.record, overwrite=replace))

    def versions(self, name: str) -> Rows[Version]:
        """List the versions of a model that are kept, oldest first."""
        return self._trainer.registry.versions(name)

    def rollback(self, name: str, version: int | None = None) -> int:
        """Make a version current and return its number. The default is the one before."""
        return int(self._trainer.registry.call("rollback", name, version))

    def prune(self, name: str, keep: int = 1) -> int:
        """Delete all versions but the newest `keep` and the current one, and return how many."""
        return int(self._trainer.registry.call("prune", name, keep))

    def share(self, name: str, role: str, *, whole: bool = False) -> None:
        """Let a role and its members use a model. The role "public" means everyone.

        They get what scoring needs. With `whole=True` they can also read its query, plan,
        aggregates and edges.
        """
        self._trainer.registry.call("share", name, role, whole)

    def unshare(self, name: str, role: str) -> None:
        """Take back what `share` gave to a role."""
        self._trainer.registry.call("unshare", name, role)

    def export_model(
        self,
        name: str,
        path: str | PathLike[str],
        version: int | None = None,
        *,
        whole: bool = True,
    ) -> None:
        """Write a stored model to a file that `import_model` reads.

        With `whole=False` the file holds only what scoring needs, and not the model's query, plan,
        aggregates or edges.
        """
        registry = self._trainer.registry
        load = registry.load if whole else registry.load_for_scoring
        write_archive(load(name, version), Path(path))

    def import_model(
        self, path: str | PathLike[str], name: str | None = None, *, replace: bool = False
    ) -> AnyModel:
        """Store the model in a file that `export_model` wrote, and return it.

        By default it keeps the name that it had. If the name is taken, `replace=True` stores it as
        the next version.
        """
        record = read_archive(Path(path))
        if name is None:
            name = record.name or ""
        return cast("AnyModel", self._trainer.store(name, record, overwrite=replace))

    def submit(
        self,
        script: str,
        *,
        owner: str | None = None,
        idempotent: bool = False,
        max_attempts: int = 3,
    ) -> int:
        """Queue a script for `joinfit worker`, and return the job's id.

        It is run by a worker that logs in as `owner`, which by default is this role. A job whose
        worker dies is tried up to `max_attempts` times, but not once it has begun SQL that is
        unsafe to repeat, unless it is marked `idempotent`.
        """
        return self._queue.submit(script, owner, idempotent, max_attempts)

    def retrain(self, name: str) -> int:
        """Queue a job that trains a stored model again on today's data, and return the job's id.

        The new version becomes current unless it is much worse than the current one.
        """
        return int(self._trainer.registry.call("retrain", name))

    def job(self, job: int) -> JobState:
        """Return the state of a job: its status, progress, output and any error."""
        return self._queue.state(job)

    def jobs(self) -> Rows[JobState]:
        """List the jobs that this role can see, oldest first."""
        return self._queue.listing()

    def wait(self, job: int, timeout: float | None = None) -> JobState:
        """Wait until a job is done, and return its state.

        A job that fails or is cancelled raises `JobError`. After `timeout` seconds `Timeout` is
        raised, and the job goes on.
        """
        return self._queue.wait(job, self._trainer.progress, timeout)

    def cancel(self, job: int) -> bool:
        """Stop a queued or running job. Return False if it had ended already."""
        return self._queue.cancel(job)

    def migrate(self, grant: str | Iterable[str] | None = None) -> None:
        """Create or upgrade the joinfit schema, and let the roles in `grant` keep models in it.

        By default it is opened to all, unless its users have been chosen already.
        """
        self._trainer.registry.migrate([grant] if isinstance(grant, str) else grant)

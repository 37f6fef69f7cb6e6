"""The Python API: a database in which models are trained and kept."""

from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from psycopg import Cursor

from joinfit.engine.progress import LoggedProgress, Progress, shown_progress
from joinfit.engine.registry import Listing
from joinfit.engine.script import run_script
from joinfit.engine.training import Trainer, Training
from joinfit.errors import StatementError
from joinfit.sql.connection import translated_errors
from joinfit.sql.session import Session

if TYPE_CHECKING:
    from joinfit.engine.sample.dataset import Sample


class Database:
    """One session on a database. `joinfit.connect` makes it."""

    def __init__(self, target: object = None, *, progress: bool | Progress = False) -> None:
        if not isinstance(progress, Progress):
            progress = shown_progress() if progress else LoggedProgress()
        self._trainer = Trainer(Session(target), progress)
        with self._trainer.session.connection():
            pass  # a server that cannot be reached is reported now

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._trainer.session.close()

    def train(self, name: str | None, query: str, *, replace: bool = False, **options: Any) -> Any:
        """Train a model on the rows of `query`, and store it unless `name` is None.

        The result is a `Model`, with the methods of its `model_type`.
        """
        return self._trainer.train(name, Training.check(query, options), overwrite=replace)

    def explain(self, query: str, **options: Any) -> str:
        """Say how `train` would read `query`, without training."""
        return self._trainer.explain(Training.check(query, options))

    def sample(self, query: str, **options: Any) -> "Sample":
        """Endless batches of uniform rows of `query`, whose join is never listed."""
        from joinfit.engine.sample.dataset import sample  # it imports Torch

        return sample(self._trainer.session, self._trainer.progress, query, options)

    def execute(self, script: str) -> Any:
        """Run statements as a job file does, and return the result of the last.

        That is a model for CREATE MODEL, text for EXPLAIN CREATE MODEL, a list of rows for SQL
        that returns them, and otherwise None.
        """
        if not isinstance(script, str):
            raise StatementError(f"a script is SQL text, not {type(script).__name__}")
        last = deque(run_script(self._trainer, script), maxlen=1)
        result = last[0][1] if last else None
        if isinstance(result, Cursor):
            with translated_errors():
                return result.fetchall() if result.description is not None else None
        return result

    def model(self, name: str) -> Any:
        """The current version of a stored model."""
        return self._trainer.load(name)

    def models(self) -> list[Listing]:
        """The stored models that this role can see."""
        return self._trainer.registry.listing()

    def drop(self, name: str, *, if_exists: bool = False) -> None:
        """Delete one of this role's models, with all its versions."""
        self._trainer.registry.drop(name, if_exists=if_exists)

    def migrate(self, grant: str | Iterable[str] = "public") -> None:
        """Create or upgrade the joinfit schema, and let the roles in `grant` keep models in it."""
        self._trainer.registry.migrate([grant] if isinstance(grant, str) else grant)

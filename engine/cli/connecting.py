"""Open the database that a command's `--dsn` or the environment names."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from joinfit.engine.progress import shown_progress
from joinfit.engine.trainer import ModelTrainer
from joinfit.sql.session import Session

_PG_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGSERVICE")


def names_a_database(dsn: str | None) -> bool:
    """Return whether the user has said where to connect, by a DSN or a PG* variable."""
    return bool(dsn) or any(map(os.environ.get, _PG_VARIABLES))


@contextmanager
def connected(dsn: str | None) -> Iterator[ModelTrainer]:
    """Yield a trainer on a new session, which shows its progress on standard error."""
    with closing(Session(dsn)) as session, closing(shown_progress()) as progress:
        # Connect now, so that an unreachable server is not blamed on a script's first line.
        with session.connection():
            pass
        yield ModelTrainer(session, progress)

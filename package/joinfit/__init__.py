"""Train models on joins and graphs where they are: in PostgreSQL."""

from typing import TYPE_CHECKING

from joinfit.errors import Error

if TYPE_CHECKING:
    from joinfit.engine.api.database import Database
    from joinfit.engine.progress import Progress

__all__ = ["Error", "connect"]


def connect(target: object = None, *, progress: "bool | Progress" = False) -> "Database":
    """Connect to a database.

    `target` is a libpq DSN or URL, or a SQLAlchemy URL or Engine. With none, the PG* variables
    say where to connect. With `progress=True`, training reports on standard error.
    """
    from joinfit.engine.api.database import (
        Database,  # here, so that importing joinfit costs nothing
    )

    return Database(target, progress=progress)

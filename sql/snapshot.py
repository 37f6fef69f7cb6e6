"""Reading in one read-only snapshot."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from joinfit.sql.connection import Connection
from joinfit.sql.session import Session

T = TypeVar("T")
Row = tuple[Any, ...]


class Snapshot:
    """Statements that all see the same rows. SQL is sent as it is: `%` means nothing here."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def rows(self, sql: str) -> list[Row]:
        """The whole result, read in binary."""
        return self.connection.execute(sql.encode(), binary=True).fetchall()

    def stream(self, sql: str) -> Iterator[Row]:
        """The result a row at a time, for queries whose rows are packed blocks."""
        return self.connection.cursor().stream(sql.encode(), binary=True)


def read_snapshot(
    session: Session,
    work: Callable[[Snapshot], T],
    *,
    max_connections: int = 1,
    deadline: float | None = None,
) -> T:
    """Run `work` in one snapshot, and release it. `deadline` is a `time.monotonic()` value."""
    with session.connection() as connection, connection.transaction(force_rollback=True):
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        return work(Snapshot(connection))

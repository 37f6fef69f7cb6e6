"""A statement with binary parameters and its own settings, and a connection that runs it."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format

from joinfit.sql.connection import Connection
from joinfit.sql.quoting import literal

Row = tuple[Any, ...]

# Compiling costs more than most of our statements do, so the few that gain ask for it.
BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit_above_cost = -1"


class Binary(bytes):
    """A parameter in PostgreSQL's binary form. A cast in the statement gives its type."""


class _BinaryDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Binary) -> bytes:
        return obj


@dataclass(frozen=True)
class Statement:
    sql: str
    parameters: Sequence[Binary] = ()  # $1, $2, ...
    settings: Mapping[str, str] = field(default_factory=dict)  # for this statement alone
    portable: bool = False  # it gives the same rows on any connection that shares the snapshot


class Reader:
    """A connection inside a snapshot."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._settings: Mapping[str, str] = {}
        self._originals: dict[str, str] = {}

    def stream(self, statement: Statement) -> Generator[Row, None, None]:
        self.apply(statement.settings)
        cursor = psycopg.RawCursor(self.connection)
        cursor.adapters.register_dumper(Binary, _BinaryDumper)
        # Without blocking, libpq moves what is left of a large parameter after each part it sends.
        self.connection.pgconn.nonblocking = not statement.parameters
        try:
            yield from cursor.stream(statement.sql.encode(), statement.parameters, binary=True)
        finally:
            if not self.connection.closed:
                self.connection.pgconn.nonblocking = True

    def apply(self, settings: Mapping[str, str]) -> None:
        """Make these the only settings that differ from the transaction's own."""
        if settings == self._settings:
            return
        wanted = {**self._originals, **settings}
        calls = ", ".join(
            f"current_setting({literal(name)}), set_config({literal(name)}, {literal(value)}, true)"
            for name, value in wanted.items()
        )
        [row] = self.connection.execute(f"SELECT {calls}".encode()).fetchall()
        self._originals = dict(zip(wanted, row[::2], strict=True)) | self._originals
        self._settings = settings

    def cancel(self) -> None:
        with suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=2)

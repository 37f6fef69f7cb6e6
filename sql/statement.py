"""Define statements with binary parameters and settings of their own, and run them.

A statement with a large result may be cut into *slices*: several queries that run one after another
on the same connection, so that the server's buffers stay small.
"""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from psycopg import RawCursor, pq
from psycopg.adapt import Dumper

from joinfit.sql.connection import Connection
from joinfit.sql.pipeline import Command, Row, cancel, pipelined
from joinfit.sql.quoting import literal

__all__ = [
    "ALL_DIGITS",
    "BEGIN",
    "BinaryStatement",
    "BinaryValue",
    "Reader",
    "Row",
    "binary_cursor",
]

# A float that is a category level or an id is known by its text, which must not be rounded.
ALL_DIGITS = "SET LOCAL extra_float_digits = 1"
# JIT compilation costs more than most of our statements do, so the few that gain turn it on.
BEGIN = (
    f"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit_above_cost = -1; {ALL_DIGITS}"
)
# glibc hands freed memory back to the kernel above a threshold, which it raises to twice the size
# of the largest block that it has seen freed. So one large block is made and freed at the start.
# Faulting the same pages in again for each slice would be a quarter of the server's time.
_RAISE_TRIM_THRESHOLD = "SELECT octet_length(repeat(repeat(' ', 4096), 4000))"
_CLIENT_BLOCK_BYTES = 30 << 20


class BinaryValue(bytes):
    """A parameter in PostgreSQL's binary form. A cast in the statement gives its type."""


class _BinaryDumper(Dumper):
    format = pq.Format.BINARY

    def dump(self, value: BinaryValue) -> bytes:
        return value


def binary_cursor(connection: Connection) -> RawCursor[Row]:
    """Return a cursor whose parameters are written $1, $2, ... and may be `BinaryValue`."""
    cursor = RawCursor(connection)
    cursor.adapters.register_dumper(BinaryValue, _BinaryDumper)
    return cursor


@dataclass(frozen=True)
class BinaryStatement:
    """A query whose parameters and results are in binary, ready for `Reader.stream`."""

    sql: str
    parameters: Sequence[BinaryValue] = ()  # $1, $2, ...
    settings: Mapping[str, str] = field(default_factory=dict)  # for this statement alone
    portable: bool = False  # it gives the same rows on any connection that shares the snapshot
    slices: Sequence[str] = ()  # further queries, whose rows follow those of `sql`

    @property
    def size(self) -> int:
        """The approximate number of bytes that must be sent to run it."""
        return sum(map(len, (self.sql, *self.slices, *self.parameters)))


class Reader:
    """Runs statements on one connection that is inside a snapshot."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._trim_threshold_raised = False

    def stream(self, *statements: BinaryStatement) -> Generator[tuple[int, Row | None], None, None]:
        """Run the statements in one round trip, and yield (statement number, row) for each row.

        The end of each statement is marked by None in place of a row.
        """
        commands: list[Command] = []
        if not self._trim_threshold_raised and any(statement.slices for statement in statements):
            commands, self._trim_threshold_raised = [(_RAISE_TRIM_THRESHOLD, ())], True
            bytes(_CLIENT_BLOCK_BYTES)  # the same for this process, where it touches no page
        statement_numbers = {}
        for number, statement in enumerate(statements):
            commands += _save_and_set(statement.settings)
            for sql in (statement.sql, *statement.slices):
                statement_numbers[len(commands)] = number
                commands.append((sql, statement.parameters))
            commands += _restore(statement.settings)
        with closing(pipelined(self.connection, commands)) as rows:
            for command, row in rows:
                is_last_slice = statement_numbers.get(command + 1) != statement_numbers.get(command)
                if command in statement_numbers and (row is not None or is_last_slice):
                    yield statement_numbers[command], row

    def cancel(self) -> None:
        """Cancel the running statement. Any thread may call this."""
        cancel(self.connection)


def _save_and_set(settings: Mapping[str, str]) -> list[Command]:
    """Apply settings, saving the old values in the server, as reading them costs a round trip."""
    saved = [(f"joinfit.{name}", f"current_setting({literal(name)})") for name in settings]
    return _set_local(saved + [(name, literal(value)) for name, value in settings.items()])


def _restore(settings: Mapping[str, str]) -> list[Command]:
    return _set_local(
        [(name, f"current_setting({literal(f'joinfit.{name}')})") for name in settings]
    )


def _set_local(values: Sequence[tuple[str, str]]) -> list[Command]:
    calls = ", ".join(f"set_config({literal(name)}, {value}, true)" for name, value in values)
    return [(f"SELECT {calls}", ())] if values else []

"""A statement with binary parameters and its own settings, and a connection that runs it."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from psycopg import RawCursor, pq
from psycopg.adapt import Dumper

from joinfit.sql.connection import Connection
from joinfit.sql.pipeline import Command, Row, cancel, pipelined
from joinfit.sql.quoting import literal

__all__ = ["ALL_DIGITS", "BEGIN", "Binary", "BinaryStatement", "Reader", "Row", "binary_cursor"]

ALL_DIGITS = "SET LOCAL extra_float_digits = 1"  # a level or an id that is a float is its text
# Compiling costs more than most of our statements do, so the few that gain ask for it.
BEGIN = (
    f"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit_above_cost = -1; {ALL_DIGITS}"
)
# glibc hands freed memory back to the kernel, unless it has seen half as much freed in one piece.
# Faulting the same pages in again for each slice would be a quarter of the server's time.
_KEEP_MEMORY = "SELECT octet_length(repeat(repeat(' ', 4096), 4000))"
_OWN_PIECE = 30 << 20  # bytes


class Binary(bytes):
    """A parameter in PostgreSQL's binary form. A cast in the statement gives its type."""


class _BinaryDumper(Dumper):
    format = pq.Format.BINARY

    def dump(self, value: Binary) -> bytes:
        return value


def binary_cursor(connection: Connection) -> RawCursor[Row]:
    """Its parameters are $1, $2, ..., and may be `Binary`."""
    cursor = RawCursor(connection)
    cursor.adapters.register_dumper(Binary, _BinaryDumper)
    return cursor


@dataclass(frozen=True)
class BinaryStatement:
    sql: str
    parameters: Sequence[Binary] = ()  # $1, $2, ...
    settings: Mapping[str, str] = field(default_factory=dict)  # for this statement alone
    portable: bool = False  # it gives the same rows on any connection that shares the snapshot
    slices: Sequence[str] = ()  # further queries, whose rows follow those of `sql`

    @property
    def size(self) -> int:
        return sum(map(len, (self.sql, *self.slices, *self.parameters)))


class Reader:
    """A connection inside a snapshot."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._keeps_memory = False

    def stream(self, *statements: BinaryStatement) -> Generator[tuple[int, Row | None], None, None]:
        """In one round trip: each row with its statement's number, and None as each one ends."""
        commands: list[Command] = []
        if not self._keeps_memory and any(statement.slices for statement in statements):
            commands, self._keeps_memory = [(_KEEP_MEMORY, ())], True
            bytes(_OWN_PIECE)  # the same for this process, where it touches no page
        numbers = {}
        for number, statement in enumerate(statements):
            commands += _replacing(statement.settings)
            for sql in (statement.sql, *statement.slices):
                numbers[len(commands)] = number
                commands.append((sql, statement.parameters))
            commands += _restoring(statement.settings)
        with closing(pipelined(self.connection, commands)) as rows:
            for command, row in rows:
                ends = numbers.get(command + 1) != numbers.get(command)
                if command in numbers and (row is not None or ends):
                    yield numbers[command], row

    def cancel(self) -> None:
        cancel(self.connection)


def _replacing(settings: Mapping[str, str]) -> list[Command]:
    """The server keeps the old values, since asking for them would cost a round trip."""
    kept = [(f"joinfit.{name}", f"current_setting({literal(name)})") for name in settings]
    return _setting(kept + [(name, literal(value)) for name, value in settings.items()])


def _restoring(settings: Mapping[str, str]) -> list[Command]:
    return _setting([(n, f"current_setting({literal(f'joinfit.{n}')})") for n in settings])


def _setting(values: Sequence[tuple[str, str]]) -> list[Command]:
    calls = ", ".join(f"set_config({literal(name)}, {value}, true)" for name, value in values)
    return [(f"SELECT {calls}", ())] if values else []

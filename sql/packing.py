"""Move rows from the server as packed blocks, with no Python object for any row or value.

A *block* is many rows, of which the server aggregates each column into one byte string that NumPy
reads in place. For a column `x` of floats, the SQL is in essence:

    SELECT count(*), string_agg(float8send(x), NULL) FROM (query) packed

`string_agg` skips NULLs, which would put the columns out of step, so NULLs are sent as special
values: see `Values`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The four types in which values cross the wire.
Carrier = Literal["int4", "int8", "float8", "text"]

NULL_TEXT = b"\xff"  # no UTF-8 text holds this byte
_BLOCK_VALUES = 1 << 20
_MIN_BLOCK_ROWS = 1024
BLOCK_TEXT = 1 << 23  # the bytes of text in a block
_NULL_INTEGER = {"int4": -(2**31), "int8": -(2**63)}
# One call that sends 1 to 4 floats, as a geometric type. A box would reorder its coordinates.
_SEND_FLOATS = {
    1: "float8send({})",
    2: "point_send(point({}, {}))",
    3: "circle_send(circle(point({}, {}), {}))",
    4: "lseg_send(lseg(point({}, {}), point({}, {})))",
}


@dataclass(frozen=True)
class Field:
    """A column to be read, and the type in which it crosses the wire."""

    name: str
    carrier: Carrier
    nullable: bool = True


class Values(NamedTuple):
    """One column of a block.

    - Integers have a mask in `nulls`, if any of them is NULL.
    - In floats, SQL's NULL becomes NaN, and SQL's NaN becomes infinity.
    - Texts are UTF-8 bytes end to end, each followed by a zero byte. NULL is `NULL_TEXT`.
    """

    data: NDArray[Any]
    nulls: NDArray[np.bool_] | None = None

    def take(self, rows: NDArray[np.int64]) -> "Values":
        """Return the given rows of a column of numbers."""
        return Values(self.data.take(rows), None if self.nulls is None else self.nulls.take(rows))


class Packing:
    """Writes the SQL that packs some fields, and unpacks what it returns.

    Most of the server's time goes on calls to send functions, so fields are put in groups that
    share a call: two `int4` as one `int8`, and up to four floats as one geometric value. A block's
    data has a byte string for each group, and then one of NULL flags for each nullable integer.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self._groups = [*self._grouped("int4", 2), *self._grouped("float8", 4)]
        self._groups += [(field,) for field in fields if field.carrier in ("int8", "text")]
        self._nullable_integers = [
            field for field in fields if field.nullable and field.carrier in _NULL_INTEGER
        ]

    @property
    def block_rows(self) -> int:
        """The number of rows that make a block of a few megabytes."""
        return max(_BLOCK_VALUES // max(len(self.fields), 4), _MIN_BLOCK_ROWS)

    def select(self, query: str, block_rows: int | None = None, long: bool = False) -> str:
        """Return SQL that gives the rows of `query` as blocks of (number, row count, data).

        Without `block_rows` there is one block. With it, neither the blocks nor the rows in a block
        are in any sure order. If texts may be `long`, a row with much text counts as several, so
        that a block holds about `BLOCK_TEXT` bytes of text at most.
        """
        parts = [_packed_group(*group) for group in self._groups]
        parts += [_packed_null_flags(field) for field in self._nullable_integers]
        packed = f"count(*), ARRAY[{', '.join(parts)}]::bytea[]"
        if block_rows is None:
            return f"SELECT 0::int8, {packed} FROM ({query}) packed"
        position = "row_number() OVER ()"
        texts = [field.name for field in self.fields if field.carrier == "text"]
        if long and texts:
            size = " + ".join(f"coalesce(octet_length({name}), 0)" for name in texts)
            bytes_per_row = max(BLOCK_TEXT // block_rows, 1)
            position = f"sum(1 + ({size}) / {bytes_per_row}) OVER (ROWS UNBOUNDED PRECEDING)"
        numbered = f"SELECT *, {position} AS row_number FROM ({query}) numbered"
        return (
            f"SELECT (row_number - 1) / {block_rows}, {packed} FROM ({numbered}) packed GROUP BY 1"
        )

    def unpack(self, data: Sequence[bytes | None]) -> dict[str, Values]:
        """Turn a block's data into columns, by field name."""
        parts = (part or b"" for part in data)
        values = {}
        for group, part in zip(self._groups, parts, strict=False):
            for field, column in zip(group, _unpack_group(group, part), strict=True):
                values[field.name] = Values(column)
        for field, part in zip(self._nullable_integers, parts, strict=True):
            if part:
                column = values[field.name].data
                nulls = column == _NULL_INTEGER[field.carrier]
                nulls[nulls] = np.frombuffer(part, np.bool_)
                values[field.name] = Values(column, nulls)
        return values

    def empty(self) -> dict[str, Values]:
        """Return the columns of a block that has no rows."""
        return self.unpack([None] * (len(self._groups) + len(self._nullable_integers)))

    def _grouped(self, carrier: str, size: int) -> list[tuple[Field, ...]]:
        fields = tuple(field for field in self.fields if field.carrier == carrier)
        return [fields[i : i + size] for i in range(0, len(fields), size)]


def end_to_end(blocks: Sequence[Sequence[bytes | None]]) -> list[bytes]:
    """Join the packed data of several blocks into the data of one."""
    return [b"".join(filter(None, parts)) for parts in zip(*blocks, strict=True)]


def concatenate(blocks: Sequence[Values]) -> Values:
    """Join one column of several blocks."""
    data = np.concatenate([block.data for block in blocks])
    if all(block.nulls is None for block in blocks):
        return Values(data)
    nulls = [
        np.zeros(len(block.data), np.bool_) if block.nulls is None else block.nulls
        for block in blocks
    ]
    return Values(data, np.concatenate(nulls))


def _without_nulls(field: Field) -> str:
    if field.carrier == "float8":
        return f"coalesce(float8smaller({field.name}, 'Infinity'), 'NaN')"
    if field.nullable:
        return f"coalesce({field.name}, '{_NULL_INTEGER[field.carrier]}')"
    return field.name


def _packed_group(first: Field, *others: Field) -> str:
    if first.carrier == "text":
        text = f"coalesce(textsend({first.name}), decode('{NULL_TEXT.hex()}', 'hex'))"
        return f"string_agg({text}, decode('00', 'hex')) || decode('00', 'hex')"
    if first.carrier == "float8":
        send = _SEND_FLOATS[1 + len(others)].format(*map(_without_nulls, (first, *others)))
    elif others:  # the first int4 in the high half, XORed with the second
        send = f"int8send(({_without_nulls(first)} * 4294967296) # {_without_nulls(others[0])})"
    else:
        send = f"{first.carrier}send({_without_nulls(first)})"
    return f"string_agg({send}, NULL)"


def _packed_null_flags(field: Field) -> str:
    """Return SQL for the flags that tell a NULL, sent as the smallest integer, from a real one.

    There is a flag only for each row that holds one of the two.
    """
    return (
        f"string_agg(boolsend({field.name} IS NULL), NULL)"
        f" FILTER (WHERE {_without_nulls(field)} = '{_NULL_INTEGER[field.carrier]}')"
    )


def _unpack_group(group: tuple[Field, ...], part: bytes) -> list[NDArray[Any]]:
    wire_dtype, dtype = {
        "int4": (">i4", np.int64),
        "int8": (">i8", np.int64),
        "float8": (">f8", np.float64),
        "text": ("u1", np.uint8),
    }[group[0].carrier]
    interleaved = np.frombuffer(part, wire_dtype)
    columns: list[NDArray[Any]] = [
        interleaved[i :: len(group)].astype(dtype, copy=False) for i in range(len(group))
    ]
    if len(group) == 2 and group[0].carrier == "int4":
        columns[0] ^= columns[1] >> 63  # the second's sign was extended over the first
    return columns

"""Reading rows as packed blocks: a few byte strings for many rows, and no object for any one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Carrier = Literal["int4", "int8", "float8", "text"]

NULL_TEXT = b"\xff"  # no UTF-8 text holds this byte
_BLOCK_VALUES = 1 << 20
BLOCK_TEXT = 1 << 23  # bytes
_SMALLEST = {"int4": -(2**31), "int8": -(2**63)}
# By how many they hold. These types keep any value as it is given, which a box does not.
_FLOATS = {
    1: "float8send({})",
    2: "point_send(point({}, {}))",
    3: "circle_send(circle(point({}, {}), {}))",
    4: "lseg_send(lseg(point({}, {}), point({}, {})))",
}


@dataclass(frozen=True)
class Field:
    """A column of a query, as one of the four types that cross the wire."""

    name: str
    carrier: Carrier
    nullable: bool = True


class Values(NamedTuple):
    """One field of a block.

    Integers have `nulls` where any is NULL. In floats NULL is NaN, and NaN is infinity. Texts
    are UTF-8 bytes, each closed by a zero byte, with NULL_TEXT for NULL.
    """

    data: NDArray[Any]
    nulls: NDArray[np.bool_] | None = None

    def take(self, rows: NDArray[np.int64]) -> "Values":
        """Some rows of a field of numbers."""
        return Values(self.data.take(rows), None if self.nulls is None else self.nulls.take(rows))


class Packing:
    """The SQL that packs some fields, and its inverse.

    The server's time goes on calls to send functions, so numbers share a call where they can.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self._words = [*self._shared("int4", 2), *self._shared("float8", 4)]
        self._words += [(field,) for field in fields if field.carrier in ("int8", "text")]
        self._flagged = [f for f in fields if f.nullable and f.carrier in _SMALLEST]

    @property
    def block_rows(self) -> int:
        """So many rows make a block of a few megabytes."""
        return max(_BLOCK_VALUES // max(len(self.fields), 4), 1024)

    def select(self, query: str, block_rows: int | None = None, long: bool = False) -> str:
        """Rows of (number, count, data): one row, or one for every `block_rows` of `query`.

        With `block_rows`, neither the blocks nor the rows in one are in any sure order. If
        texts may be `long`, a row counts for as many as its share of BLOCK_TEXT.
        """
        parts = [_word(*word) for word in self._words] + [_flags(f) for f in self._flagged]
        packed = f"count(*), ARRAY[{', '.join(parts)}]::bytea[]"
        if block_rows is None:
            return f"SELECT 0::int8, {packed} FROM ({query}) packed"
        place = "row_number() OVER ()"
        if long and (texts := [field.name for field in self.fields if field.carrier == "text"]):
            size = " + ".join(f"coalesce(octet_length({name}), 0)" for name in texts)
            share = max(BLOCK_TEXT // block_rows, 1)
            place = f"sum(1 + ({size}) / {share}) OVER (ROWS UNBOUNDED PRECEDING)"
        numbered = f"SELECT *, {place} AS row_number FROM ({query}) numbered"
        return (
            f"SELECT (row_number - 1) / {block_rows}, {packed} FROM ({numbered}) packed GROUP BY 1"
        )

    def unpack(self, data: Sequence[bytes | None]) -> dict[str, Values]:
        parts = (part or b"" for part in data)
        values = {}
        for word, part in zip(self._words, parts, strict=False):
            for field, column in zip(word, _columns(word, part), strict=True):
                values[field.name] = Values(column)
        for field, part in zip(self._flagged, parts, strict=True):
            if part:
                column = values[field.name].data
                nulls = column == _SMALLEST[field.carrier]
                nulls[nulls] = np.frombuffer(part, np.bool_)
                values[field.name] = Values(column, nulls)
        return values

    def empty(self) -> dict[str, Values]:
        return self.unpack([None] * (len(self._words) + len(self._flagged)))

    def _shared(self, carrier: str, most: int) -> list[tuple[Field, ...]]:
        alike = tuple(field for field in self.fields if field.carrier == carrier)
        return [alike[i : i + most] for i in range(0, len(alike), most)]


def end_to_end(blocks: Sequence[Sequence[bytes | None]]) -> list[bytes]:
    """The data of several blocks, as that of one."""
    return [b"".join(filter(None, parts)) for parts in zip(*blocks, strict=True)]


def concatenate(blocks: Sequence[Values]) -> Values:
    """One field of several blocks."""
    data = np.concatenate([block.data for block in blocks])
    if all(block.nulls is None for block in blocks):
        return Values(data)
    nulls = [np.zeros(len(b.data), np.bool_) if b.nulls is None else b.nulls for b in blocks]
    return Values(data, np.concatenate(nulls))


def _filled(field: Field) -> str:
    if field.carrier == "float8":
        return f"coalesce(float8smaller({field.name}, 'Infinity'), 'NaN')"
    if field.nullable:
        return f"coalesce({field.name}, '{_SMALLEST[field.carrier]}')"
    return field.name


def _word(first: Field, *others: Field) -> str:
    if first.carrier == "text":
        text = f"coalesce(textsend({first.name}), decode('{NULL_TEXT.hex()}', 'hex'))"
        return f"string_agg({text}, decode('00', 'hex')) || decode('00', 'hex')"
    if first.carrier == "float8":
        send = _FLOATS[1 + len(others)].format(*map(_filled, (first, *others)))
    elif others:
        send = f"int8send(({_filled(first)} * 4294967296) # {_filled(others[0])})"
    else:
        send = f"{first.carrier}send({_filled(first)})"
    return f"string_agg({send}, NULL)"


def _flags(field: Field) -> str:
    """NULL is sent as the smallest integer. A flag for each of those tells which were NULL."""
    return (
        f"string_agg(boolsend({field.name} IS NULL), NULL)"
        f" FILTER (WHERE {_filled(field)} = '{_SMALLEST[field.carrier]}')"
    )


def _columns(word: tuple[Field, ...], part: bytes) -> list[NDArray[Any]]:
    sent, kept = {
        "int4": (">i4", np.int64),
        "int8": (">i8", np.int64),
        "float8": (">f8", np.float64),
        "text": ("u1", np.uint8),
    }[word[0].carrier]
    lanes = np.frombuffer(part, sent)
    columns: list[NDArray[Any]] = [
        lanes[i :: len(word)].astype(kept, copy=False) for i in range(len(word))
    ]
    if len(word) == 2 and word[0].carrier == "int4":
        columns[0] ^= columns[1] >> 63  # the second's sign was extended over the first
    return columns

"""What the generators share: skewed keys, a planted signal, and a fast way into a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = Mapping[str, Array]

_SQL_TYPES = {"i": "integer", "f": "float8", "b": "boolean", "M": "date", "U": "text"}
_WIRE_TYPES = {"i": ">i4", "f": ">f8", "b": "?", "M": ">i4"}
_BLOCK = 1_000_000


def write_table(
    connection: psycopg.Connection[Any],
    name: str,
    columns: Columns,
    key: str | None = None,
    order: Array | None = None,
) -> None:
    """Create a table from arrays, with its rows in `order`."""
    definitions = ", ".join(f"{c} {_SQL_TYPES[v.dtype.kind]}" for c, v in columns.items())
    count = len(next(iter(columns.values())))
    with connection.transaction():
        connection.execute(f"CREATE TABLE {name} ({definitions})")
        # FREEZE leaves the table as a vacuum would, so that no timed run pays for hint bits.
        command = f"COPY {name} FROM STDIN (FORMAT binary, FREEZE)"
        with connection.cursor().copy(command) as copy:
            if any(values.dtype.kind == "U" for values in columns.values()):
                copy.set_types([_SQL_TYPES[values.dtype.kind] for values in columns.values()])
                for row in zip(*(values.tolist() for values in columns.values()), strict=True):
                    copy.write_row(row)
            else:
                copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
                for start in range(0, count, _BLOCK):
                    block = slice(start, start + _BLOCK)
                    rows = block if order is None else order[block]
                    copy.write(_packed([values[rows] for values in columns.values()]))
                copy.write(b"\xff\xff")
        if key:
            connection.execute(f"ALTER TABLE {name} ADD PRIMARY KEY ({key})")


def copy_csv(connection: psycopg.Connection[Any], table: str, text: bytes) -> None:
    """Fill a table that this transaction has created, from CSV with a header."""
    with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER, FREEZE)") as copy:
        copy.write(text)


def _packed(columns: list[Array]) -> bytes:
    layout = [">i2", *(part for c in columns for part in (">i4", _WIRE_TYPES[c.dtype.kind]))]
    rows = np.empty(len(columns[0]), ",".join(layout))
    rows["f0"] = len(columns)
    for i, values in enumerate(columns, 1):
        rows[f"f{2 * i - 1}"] = rows.dtype[2 * i].itemsize
        is_date = values.dtype.kind == "M"
        rows[f"f{2 * i}"] = (values - np.datetime64("2000-01-01")).view("i8") if is_date else values
    return rows.tobytes()


def popularity(rng: np.random.Generator, count: int, exponent: float = 1.0) -> Array:
    """Return the shares that Zipf's law gives to `count` values, in random order."""
    shares = rng.permutation(np.arange(1.0, count + 1) ** -exponent)
    return shares / shares.sum()


def levels(rng: np.random.Generator, count: int, size: int) -> Array:
    """Draw `size` skewed values from 0 to `count` - 1, among which every one occurs."""
    rest = rng.choice(count, size - count, p=popularity(rng, count, 0.7))
    return rng.permutation(np.concatenate([np.arange(count), rest]))


def named(prefix: str, codes: Array) -> Array:
    return np.char.add(f"{prefix} ", codes.astype(str))


def sales(
    rng: np.random.Generator, rows: int, stores: int, days: int, items: int
) -> tuple[Array, Array, Array]:
    """Draw about `rows` distinct (store, day, item) triples, in key order.

    Items follow Zipf's law and stores differ in size, up to a sale on every day.
    """
    from scipy.optimize import brentq  # here, so that a timed script does not import it

    appeal = np.outer(rng.lognormal(0, 0.6, stores), popularity(rng, items))
    scale = brentq(lambda s: np.minimum(s * appeal, 1).sum() * days - rows, 0, 1e6, rtol=1e-4)
    cells = [
        np.flatnonzero(rng.random((days, items), np.float32) < chances).astype(np.int32)
        for chances in (scale * appeal).astype(np.float32)
    ]
    store = np.repeat(np.arange(stores, dtype=np.int32), [len(found) for found in cells])
    day, item = np.divmod(np.concatenate(cells), np.int32(items))
    return store, day, item


def effect(rng: np.random.Generator, columns: Columns, categorical: tuple[str, ...] = ()) -> Array:
    """Return what each row adds to the label: a random linear function of these columns."""
    total = np.zeros(len(next(iter(columns.values()))))
    for name, values in columns.items():
        if name in categorical or values.dtype.kind in "Ub":
            distinct, codes = np.unique(values, return_inverse=True)
            total += rng.normal(size=len(distinct))[codes]
        else:
            total += rng.normal() * (values - values.mean()) / values.std()
    return total

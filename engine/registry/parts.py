"""Writing and reading the large parts of a record: weights, vertices and arrays.

PostgreSQL refuses COPY into a table under row-level security, so a block of rows travels as one
parameter for each column, and an INSERT takes them apart.
"""

import json
import struct
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import Cursor, RawCursor, pq
from psycopg.adapt import Dumper

from joinfit.engine.record import Record, Vertices, Weights
from joinfit.errors import RegistryError, TrainingError
from joinfit.sql.arrays import number_array
from joinfit.sql.connection import Connection
from joinfit.sql.statement import Binary
from joinfit.sql.transactions import Query

_BLOCK_ROWS = 2**13
_BLOCK_BYTES = 2**22
_ARRAY_HEADER = struct.Struct(">5i")  # dimensions, any NULL, element type, length, lower bound

_INSERT_WEIGHTS = """
INSERT INTO joinfit.model_weight_block (version_id, start, features, categories, weights)
VALUES (joinfit.version_id($1), $2, ARRAY(SELECT json_array_elements_text($3::json)),
        ARRAY(SELECT json_array_elements_text($4::json)), $5::float8[])
"""
_INSERT_VERTICES = """
INSERT INTO joinfit.model_vertex (version_id, position, vertex, side, embedding)
SELECT (SELECT joinfit.version_id($1)), $2::bigint + i - 1, vertex, side,
       ($5::real[])[(i - 1) * $6 + 1 : i * $6]
FROM ROWS FROM (json_array_elements_text($3::json), json_array_elements_text($4::json))
     WITH ORDINALITY AS block (vertex, side, i)
"""
_INSERT_CHUNK = """
INSERT INTO joinfit.model_array (version_id, name, start, dtype, shape, chunk)
VALUES (joinfit.version_id($1), $2, $3, $4, $5, $6)
"""

# The reader chooses a version once, and leaves its id in this setting for the transaction.
CHOSEN = "joinfit.chosen_version"
_OF_VERSION = f"WHERE version_id = (SELECT current_setting('{CHOSEN}')::bigint)"
_WEIGHTS = f"""
SELECT start, to_json(features), to_json(categories), array_send(weights)
FROM joinfit.model_weight_block {_OF_VERSION}
"""
_VERTICES = f"""
SELECT position, vertex, side, array_send(embedding) FROM joinfit.model_vertex
{_OF_VERSION} AND position >= %s AND position < %s
"""
_LAST_VERTEX = f"SELECT max(position) FROM joinfit.model_vertex {_OF_VERSION}"
# Small chunks come with the index, and each large one has a round trip of its own.
_ARRAYS = f"""
SELECT name, start, dtype, shape, CASE WHEN length(chunk) <= %s THEN chunk END
FROM joinfit.model_array {_OF_VERSION}
"""
_CHUNK = f"SELECT chunk FROM joinfit.model_array {_OF_VERSION} AND name = %s AND start = %s"


def write_parts(connection: Connection, model: str, record: Record) -> None:
    """Give a model's current version its parts. No result is awaited, so this can be pipelined."""
    cursor = RawCursor(connection)
    cursor.adapters.register_dumper(Binary, _BinaryDumper)
    weights = Weights.of(record.weights)
    for start in range(0, len(weights), _BLOCK_ROWS):
        own = weights[start : start + _BLOCK_ROWS]
        block = _texts(own.features), _texts(own.categories), _floats(own.values)
        cursor.execute(_INSERT_WEIGHTS, (model, start, *block))
    if vertices := record.vertices:
        dim = vertices.vectors.shape[1]
        step = max(1, _BLOCK_BYTES // (8 * dim))
        for start in range(0, len(vertices.ids), step):
            rows = slice(start, start + step)
            sides = _texts(vertices.sides[rows] if vertices.sides else [])
            vectors = _floats(vertices.vectors[rows].astype(np.float32))
            block = _texts(vertices.ids[rows]), sides, vectors
            cursor.execute(_INSERT_VERTICES, (model, start, *block, dim))
    for name, array in record.arrays.items():
        dtype = _number_type(name, array.dtype.newbyteorder("<").str)
        data = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data
        for start in range(0, max(len(data), 1), _BLOCK_BYTES):
            chunk = data[start : start + _BLOCK_BYTES]
            cursor.execute(_INSERT_CHUNK, (model, name, start, dtype.str, [*array.shape], chunk))
    if record.vertices is None:
        from joinfit.engine.scoring.sql.keyed import write_keyed
        from joinfit.engine.scoring.sql.pages import write_pages  # SciPy is slow to import

        write_keyed(cursor, model, write_pages(cursor, model, record))


def first_parts() -> list[Query]:
    """The queries whose rows `read_parts` starts from. They hold all of a small model."""
    block = 0, _BLOCK_ROWS
    small = (_BLOCK_BYTES // 16,)
    return [(_WEIGHTS, ()), (_LAST_VERTEX, ()), (_VERTICES, block), (_ARRAYS, small)]


def read_parts(connection: Connection, record: Record, first: Sequence[list[Any]]) -> None:
    weights, [(last,)], vertices, arrays = first
    cursor = connection.cursor(binary=True)
    record.weights = Weights.of(*(_weights(*row[1:]) for row in sorted(weights, key=itemgetter(0))))
    if vertices:
        record.vertices = _vertices(_blocks(cursor, _VERTICES, vertices), last)
    for name, start, dtype, shape, chunk in arrays:
        if name not in record.arrays:
            record.arrays[name] = np.zeros(shape, _number_type(name, dtype))
        if chunk is None:
            [(chunk,)] = cursor.execute(_CHUNK.encode(), (name, start))
        record.arrays[name].reshape(-1).view(np.uint8).data[start : start + len(chunk)] = chunk


def _weights(features: list[str], categories: list[str | None], packed: bytes) -> Weights:
    cells = np.frombuffer(packed, [("length", ">i4"), ("value", ">f8")], offset=_ARRAY_HEADER.size)
    if {*map(type, features)} != {str} or not {*map(type, categories)} <= {str, type(None)}:
        raise TypeError("its weights are not named by texts")
    if not len(features) == len(categories) == len(cells):
        raise ValueError("its weights and their names differ in number")
    if features.count(features[0]) == len(features):  # one string, and not a copy for each
        features = features[:1] * len(features)
    return Weights(features, categories, cells["value"].astype(np.float64))


def _vertices(blocks: Iterator[list[Any]], last: int) -> Vertices:
    ids: list[str] = []
    sides: list[str] = []
    for rows in blocks:
        _, block_ids, block_sides, packed = zip(*rows, strict=True)
        words = np.frombuffer(b"".join(packed), ">f4").reshape(len(rows), -1)
        values = words[:, _ARRAY_HEADER.size // 4 + 1 :: 2]  # each comes after its length
        if not ids:
            vectors = np.empty((last + 1, values.shape[1]), np.float32)
        vectors[len(ids) : len(ids) + len(rows)] = values
        ids += block_ids
        sides += [] if block_sides[0] is None else map(sys.intern, block_sides)
    return Vertices(ids, vectors[: len(ids)], sides or None)


def _blocks(cursor: Cursor[Any], query: str, rows: list[Any]) -> Iterator[list[Any]]:
    """Rows in order, each led by its position. ORDER BY would spill every block to disk."""
    for start in count(_BLOCK_ROWS, _BLOCK_ROWS):
        if rows:
            yield sorted(rows, key=itemgetter(0))
        if len(rows) < _BLOCK_ROWS:
            return
        rows = cursor.execute(query.encode(), (start, start + _BLOCK_ROWS)).fetchall()


def _texts(values: Sequence[str | None]) -> str:
    """As JSON, which C writes and reads: the driver would build a text[] in a Python loop."""
    return json.dumps(values, ensure_ascii=False)


def _number_type(name: str, dtype: str) -> np.dtype[Any]:
    if dtype[1:2] not in ("b", "i", "u", "f"):
        raise RegistryError(f"the model's array {name!r} holds {dtype}, which is not a number type")
    return np.dtype(dtype)


def _floats(values: NDArray[np.floating]) -> Binary:
    if not np.isfinite(values).all():
        raise TrainingError("the model holds NaN or infinity, so it was not stored")
    return number_array(values.reshape(-1), f"float{values.itemsize}", lows=[1])


class _BinaryDumper(Dumper):
    """It names no type, and so leaves that to a cast in the statement."""

    format = pq.Format.BINARY

    def dump(self, value: Binary) -> bytes:
        return value

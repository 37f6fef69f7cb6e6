"""Writing and reading the large parts of a record: weights, vertices and arrays.

PostgreSQL refuses COPY into a table under row-level security, so a block of rows travels as one
parameter for each column, and an INSERT takes them apart.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import RawCursor, pq
from psycopg.adapt import Dumper

from joinfit.engine.record import Record, Vertices, Weights
from joinfit.engine.registry.weights import BLOCKS, read_weights, write_weights
from joinfit.engine.texts import Texts
from joinfit.errors import RegistryError, TrainingError
from joinfit.sql.arrays import number_array
from joinfit.sql.connection import Connection
from joinfit.sql.statement import Binary
from joinfit.sql.transactions import Query

_BLOCK_BYTES = 2**18
_BATCH_BYTES = 2**26  # of arrays, in a round trip
_IDS, _SIDES, _VECTORS = "vertices.ids", "vertices.sides", "vertices.vectors"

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
# The head of each array comes with the index, and the rest in round trips of its own.
_ARRAYS = f"""
SELECT name, start, dtype, shape, length(chunk), CASE WHEN start < %s THEN chunk END
FROM joinfit.model_array {_OF_VERSION}
"""
_CHUNKS = f"""
SELECT start, chunk FROM joinfit.model_array {_OF_VERSION}
AND name = %s AND start >= %s AND start < %s
"""


def write_parts(connection: Connection, model: str, record: Record) -> None:
    """Give a model's current version its parts. No result is awaited, so this can be pipelined."""
    cursor = RawCursor(connection)
    cursor.adapters.register_dumper(Binary, _BinaryDumper)
    weights, arrays, tables = Weights.of(record.weights), record.arrays, []
    _check_finite(weights.values)
    if vertices := record.vertices:
        vectors = vertices.vectors.astype(np.float32, copy=False)
        _write_vertices(cursor, model, vertices, vectors)
        arrays = arrays | {_IDS: Texts.of(vertices.ids).packed, _VECTORS: vectors}
        arrays |= {_SIDES: Texts.of(vertices.sides).packed} if vertices.sides else {}
    else:
        from joinfit.engine.scoring.sql.pages import write_pages  # SciPy is slow to import

        tables = write_pages(cursor, model, record)
    write_weights(cursor, model, weights, tables)
    for name, array in arrays.items():
        dtype = _number_type(name, array.dtype.newbyteorder("<").str)
        data = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data
        for start in range(0, max(len(data), 1), _BLOCK_BYTES):
            chunk = data[start : start + _BLOCK_BYTES]
            cursor.execute(_INSERT_CHUNK, (model, name, start, dtype.str, [*array.shape], chunk))


def first_parts() -> list[Query]:
    """The queries whose rows `read_parts` starts from. They hold all of most models."""
    return [(BLOCKS.format(_OF_VERSION), ()), (_ARRAYS, (_BATCH_BYTES,))]


def read_parts(connection: Connection, record: Record, first: Sequence[list[Any]]) -> None:
    blocks, chunks = first
    record.weights = read_weights(blocks)
    for name, own in groupby(sorted(chunks), itemgetter(0)):
        record.arrays[name] = _array(connection, name, list(own))
    if _VECTORS in record.arrays:
        record.vertices = _vertices(record.arrays)


def _write_vertices(
    cursor: RawCursor[Any], model: str, vertices: Vertices, vectors: NDArray[np.float32]
) -> None:
    """A row for each, for SQL. Python reads packed arrays, which the server sends far faster."""
    dim = vectors.shape[1]
    step = max(1, 2 * _BLOCK_BYTES // dim)
    for start in range(0, len(vertices.ids), step):
        rows = slice(start, start + step)
        _check_finite(vectors[rows])
        sides = _texts(vertices.sides[rows] if vertices.sides else [])
        block = (
            _texts(vertices.ids[rows]),
            sides,
            number_array(vectors[rows].ravel(), "float4", [1]),
        )
        cursor.execute(_INSERT_VERTICES, (model, start, *block, dim))


def _array(connection: Connection, name: str, index: list[Any]) -> NDArray[Any]:
    _, starts, [dtype, *_], [shape, *_], sizes, chunks = zip(*index, strict=True)
    dtype = _number_type(name, dtype)
    if [*starts, prod(shape) * dtype.itemsize] != [0, *accumulate(sizes)]:
        raise ValueError(f"a part of its array {name} is missing")
    array = np.empty(shape, dtype)
    data = array.reshape(-1).view(np.uint8).data
    found: Iterable[Any] = (row for row in zip(starts, chunks, strict=True) if row[1])
    for first in range(0, len(data), _BATCH_BYTES):
        if first:
            asked = name, first, first + _BATCH_BYTES
            found = connection.execute(_CHUNKS.encode(), asked, binary=True)
        for start, chunk in found:
            data[start : start + len(chunk)] = chunk
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())


def _vertices(arrays: dict[str, NDArray[Any]]) -> Vertices:
    vectors = arrays.pop(_VECTORS)
    ids, sides = (list[Any](Texts.checked(bytes(arrays.pop(n, b"")))) for n in (_IDS, _SIDES))
    count, _ = vectors.shape
    if vectors.dtype != np.float32 or len(ids) != count or len(sides) not in (0, count):
        raise ValueError("its vertices and their vectors do not match")
    if None in ids:
        raise ValueError("a vertex has no id")
    return Vertices(ids, vectors, list(map(sys.intern, sides)) or None)


def _texts(values: Sequence[str | None]) -> str:
    """As JSON, which C writes and reads: the driver would build a text[] in a Python loop."""
    return json.dumps(values, ensure_ascii=False)


def _number_type(name: str, dtype: str) -> np.dtype[Any]:
    if dtype[1:2] not in ("b", "i", "u", "f"):
        raise RegistryError(f"the model's array {name!r} holds {dtype}, which is not a number type")
    return np.dtype(dtype)


def _check_finite(values: NDArray[np.floating]) -> None:
    if not np.isfinite(values).all():
        raise TrainingError("the model holds NaN or infinity, so it was not stored")


class _BinaryDumper(Dumper):
    """It names no type, and so leaves that to a cast in the statement."""

    format = pq.Format.BINARY

    def dump(self, value: Binary) -> bytes:
        return value

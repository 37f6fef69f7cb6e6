"""Write and read the large parts of a record: weights, vertices and arrays.

PostgreSQL refuses COPY into a table under row-level security, so a block of rows travels as one
parameter for each column, and an INSERT takes them apart.

A *record* is one version of a model, as plain data. The *chosen version* is the one that this
transaction is writing or reading (see `chosen.py`). An array is stored as *chunks* of its bytes,
one to a row of `joinfit.model_array`.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import Cursor

from joinfit.engine.record import Record, Weights
from joinfit.engine.registry.chosen import CHOSEN, VERSION_ID
from joinfit.engine.registry.vertices import as_arrays, take_vertices, write_vertices
from joinfit.engine.registry.weights import BLOCKS, read_weights, write_weights
from joinfit.errors import RegistryError, TrainingError
from joinfit.sql.connection import Connection
from joinfit.sql.statement import binary_cursor
from joinfit.sql.transactions import SqlWithParameters

_BLOCK_BYTES = 2**18
_BATCH_BYTES = 2**26  # the most array data that one round trip fetches

# Each chunk is `size` bytes of $2, from `at`.
_INSERT_CHUNKS = f"""
INSERT INTO joinfit.model_array (version_id, name, start, dtype, shape, chunk)
SELECT {VERSION_ID}, name, start, dtype, shape, substr($2::bytea, at + 1, size)
FROM json_to_recordset($1::json)
     AS chunks (name text, start bigint, dtype text, shape bigint[], at integer, size integer)
"""
# This lists every chunk, but has the bytes of only each array's first ones. _CHUNKS has the rest.
_ARRAYS = f"""
SELECT name, start, dtype, shape, length(chunk), CASE WHEN start < %s THEN chunk END
FROM joinfit.model_array WHERE version_id = {VERSION_ID}
"""
_CHUNKS = f"""
SELECT start, chunk FROM joinfit.model_array WHERE version_id = {VERSION_ID}
AND name = %s AND start >= %s AND start < %s
"""


def write_parts(connection: Connection, record: Record) -> None:
    """Write the parts of the chosen version. No result is awaited, so this can be pipelined."""
    cursor = binary_cursor(connection)
    weights, arrays, tables = Weights.of(record.weights), record.arrays, []
    _check_finite(weights.values)
    if vertices := record.vertices:
        _check_finite(vertices.vectors.astype(np.float32, copy=False))
        write_vertices(cursor, record, vertices)
        arrays = arrays | as_arrays(vertices)
    else:
        from joinfit.engine.scoring.sql.scorer_rows import write_scorer  # slow, for SciPy

        tables = write_scorer(cursor, CHOSEN, record)
    write_weights(cursor, weights, tables)
    for chunks, data in _batches(arrays):
        cursor.execute(_INSERT_CHUNKS, (json.dumps(chunks), data))


def first_parts() -> list[SqlWithParameters]:
    """Return the queries whose results `read_parts` takes. They read all of a small model."""
    return [(BLOCKS, ()), (_ARRAYS, (_BATCH_BYTES,))]


def read_parts(connection: Connection, record: Record, first: Sequence[Cursor[Any]]) -> None:
    """Fill in a record's weights, arrays and vertices, from the results of `first_parts`."""
    blocks, chunks = first
    record.weights = read_weights(blocks)
    for name, index in groupby(sorted(chunks.fetchall()), itemgetter(0)):
        record.arrays[name] = _read_array(connection, name, list(index))
    record.vertices = take_vertices(record.arrays)


def _batches(arrays: dict[str, NDArray[Any]]) -> Iterator[tuple[list[dict[str, Any]], bytearray]]:
    """Cut arrays into chunks, and yield each statement's descriptions of chunks and their bytes.

    Small arrays share a statement, because a statement costs more than their bytes do.
    """
    chunks: list[dict[str, Any]] = []
    batch = bytearray()
    for name, array in arrays.items():
        dtype = _number_type(name, array.dtype.newbyteorder("<").str)
        data = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data
        fields = {"name": name, "dtype": dtype.str, "shape": array.shape}
        for start in range(0, max(len(data), 1), _BLOCK_BYTES):
            chunk = data[start : start + _BLOCK_BYTES]
            chunks.append(fields | {"start": start, "at": len(batch), "size": len(chunk)})
            batch += chunk
            if len(batch) >= _BLOCK_BYTES:
                yield chunks, batch
                chunks, batch = [], bytearray()
    if chunks:
        yield chunks, batch


def _read_array(connection: Connection, name: str, index: list[Any]) -> NDArray[Any]:
    """Assemble an array from its rows of _ARRAYS, fetching the chunks that did not come along."""
    _, starts, [dtype, *_], [shape, *_], sizes, chunks = zip(*index, strict=True)
    dtype = _number_type(name, dtype)
    if [*starts, prod(shape) * dtype.itemsize] != [0, *accumulate(sizes)]:
        raise ValueError(f"a part of its array {name} is missing")
    array = np.empty(shape, dtype)
    data = array.reshape(-1).view(np.uint8).data
    found: Iterable[Any] = (row for row in zip(starts, chunks, strict=True) if row[1])
    for first in range(0, len(data), _BATCH_BYTES):
        if first:
            parameters = name, first, first + _BATCH_BYTES
            found = connection.execute(_CHUNKS.encode(), parameters, binary=True)
        for start, chunk in found:
            data[start : start + len(chunk)] = chunk
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())


def _number_type(name: str, dtype: str) -> np.dtype[Any]:
    if dtype[1:2] not in ("b", "i", "u", "f"):
        raise RegistryError(f"the model's array {name!r} holds {dtype}, which is not a number type")
    return np.dtype(dtype)


def _check_finite(values: NDArray[np.floating]) -> None:
    if not np.isfinite(values).all():
        raise TrainingError("the model holds NaN or infinity, so it was not stored")

"""Store a graph model's vertices twice: as a row each for SQL, and as packed arrays for Python.

The server takes ten times as long to send a real[] as to send its bytes.

The *chosen version* is the model version that this transaction is writing (see `chosen.py`). In a
bipartite graph, a vertex's *side* names the column of the edge query that it came from.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import RawCursor

from joinfit.engine.record import Record, Vertices
from joinfit.engine.registry.chosen import VERSION_ID
from joinfit.engine.texts import Texts
from joinfit.sql.arrays import number_array

_BATCH_VALUES = 2**19
_IDS, _SIDES, _VECTORS = "vertices.ids", "vertices.sides", "vertices.vectors"

# One statement writes a batch of vertices. Its parameters are:
#   $1      the position of the batch's first vertex
#   $2, $3  the vertices' ids and sides
#   $4, $5  the length of a vector, and all the vectors end to end
#   $6      where each vertex's predictions start in $7 and $8, and where the last ones end
#   $7, $8  the predicted labels and their probabilities
#   $9      each vector's Euclidean norm
_INSERT = f"""
INSERT INTO joinfit.model_vertex
    (version_id, position, vertex, side, embedding, labels, chances, length)
SELECT {VERSION_ID}, $1::bigint + i - 1, vertex, side,
       ($5::real[])[(i - 1) * $4 + 1 : i * $4],
       nullif(($7::int[])[($6::int[])[i] + 1 : $6[i + 1]], '{{}}'),
       nullif(($8::real[])[$6[i] + 1 : $6[i + 1]], '{{}}'), ($9::float8[])[i]
FROM ROWS FROM (json_array_elements_text($2::json), json_array_elements_text($3::json))
     WITH ORDINALITY AS block (vertex, side, i)
"""


def write_vertices(cursor: RawCursor[Any], record: Record, vertices: Vertices) -> None:
    """Write a row for each vertex of the chosen version, with any labels predicted for it."""
    count, dim = vertices.vectors.shape
    vertex_rows, labels, probabilities = _predicted(record, vertices)
    step = max(1, _BATCH_VALUES // dim)
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        cuts = vertex_rows.searchsorted(np.arange(rows.start, rows.stop + 1))
        predictions = slice(cuts[0], cuts[-1])
        vectors = vertices.vectors[rows].astype(np.float32, copy=False)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        numbers = (
            number_array(vectors.ravel(), "float4", [1]),
            number_array(cuts - cuts[0], "int4", [1]),
            number_array(labels[predictions] + 1, "int4", [1]),
            number_array(probabilities[predictions], "float4", [1]),
            number_array(lengths.clip(1e-18), "float8", [1]),
        )
        texts = _json(vertices.ids[rows]), _json(vertices.sides[rows] if vertices.sides else [])
        cursor.execute(_INSERT, (start, *texts, dim, *numbers))


def as_arrays(vertices: Vertices) -> dict[str, NDArray[Any]]:
    """Return the vertices' ids, sides and vectors as the arrays that Python loads."""
    vectors = vertices.vectors.astype(np.float32, copy=False)
    sides = {_SIDES: Texts.of(vertices.sides).packed} if vertices.sides else {}
    return {_IDS: Texts.of(vertices.ids).packed, _VECTORS: vectors, **sides}


def take_vertices(arrays: dict[str, NDArray[Any]]) -> Vertices | None:
    """Remove the arrays of `as_arrays` from `arrays`, and return the vertices that they hold."""
    if (vectors := arrays.pop(_VECTORS, None)) is None:
        return None
    ids = list[Any](Texts.checked([bytes(arrays.pop(_IDS, b""))]))
    sides = list[Any](Texts.checked([bytes(arrays.pop(_SIDES, b""))]))
    count, _ = vectors.shape
    if vectors.dtype != np.float32 or len(ids) != count or len(sides) not in (0, count):
        raise ValueError("its vertices and their vectors do not match")
    if None in ids:
        raise ValueError("a vertex has no id")
    return Vertices(ids, vectors, list(map(sys.intern, sides)) or None)


def _predicted(record: Record, vertices: Vertices) -> list[NDArray[Any]]:
    """Predict the labels of a classifier's unlabelled vertices.

    The three arrays have an entry for each label that is given: the vertex's row (ascending), the
    label's number, and its probability.
    """
    if "unlabelled" not in record.arrays:
        return [np.empty(0, np.int64)] * 3
    from joinfit.graph.labels import predicted  # SciPy is slow to import

    rows = np.unique(record.arrays["unlabelled"])
    positions, *found = predicted(record.arrays, record.parameters, vertices.vectors, rows)
    return [rows[positions], *found]


def _json(values: Sequence[str]) -> str:
    """Encode texts as JSON, which is done in C. The driver builds a text[] in a Python loop."""
    return json.dumps(values, ensure_ascii=False)

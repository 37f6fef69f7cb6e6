"""Read the labels, categories or features that a second query gives to a graph's vertices.

A *tag* is a label or a category. Rows arrive in *blocks*, with an array for each column (see
`blocks.py`). A *side* is one of a bipartite graph's two sets of vertices, or all of any other
graph.
"""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from joinfit.errors import DataError, OptionError
from joinfit.graph.adjacency import Float32Array, Int32Array
from joinfit.graph.loader.blocks import BLOCK_ROWS, Block, DescribedQuery, IdField, read_blocks
from joinfit.graph.loader.edges import NamedGraph
from joinfit.graph.loader.ids import IdCollector, IdSpace
from joinfit.memory import check_memory
from joinfit.sql.describe import describe
from joinfit.sql.snapshot import Snapshot

_NUMBER_ARRAYS = {"_int2", "_int4", "_int8", "_float4", "_float8", "_numeric"}
_PGVECTORS = {"vector", "halfvec"}
_ARRAY_BLOCK_ROWS = 1_024  # a row may be tens of kilobytes


@dataclass
class Tags:
    """The labels or the categories of a graph's vertices. A vertex may have any number of them."""

    matrix: "csr_array[np.bool_]"  # a row for each vertex, and a column for each name
    names: IdSpace
    side: slice  # the vertices that the query is about
    strays: list[str]  # ids that have a tag and are in no edge
    null_rows: int


def read_tags(
    snapshot: Snapshot, option: str, query: str, named: NamedGraph, memory_limit: int
) -> Tags:
    """Read rows of (vertex, tag), or of (vertex, array of tags), from the query of `option`.

    A tag that no vertex of the graph has is left out.
    """
    source = DescribedQuery(query, describe(snapshot, query))
    if len(source.columns) != 2:
        raise OptionError(f"the {option} query must have two columns, a vertex and its value")
    if source.columns[1].category == "A":
        source = _select(snapshot, source, ["unnest(c1)"])
    ids, tags = IdCollector(source, 0), IdCollector(source, 1)
    blocks = _read(snapshot, option, source, ids.fields + tags.fields, [], memory_limit)

    # The blocks number ids as they were met. `finish` maps those numbers to sorted positions.
    vertex_ids, id_positions = ids.finish(snapshot)
    names, tag_positions = tags.finish(snapshot)
    vertices, side = _locate(snapshot, option, source, vertex_ids, named)
    rows = np.concatenate([vertices[id_positions[block.ids[0]]] for block in blocks])
    columns = np.concatenate([tag_positions[block.ids[1]] for block in blocks])
    in_graph = rows >= 0
    rows, columns = rows[in_graph], columns[in_graph]

    # Drop the tags that no vertex has, and number the rest without gaps.
    used = np.bincount(columns, minlength=len(names)) > 0
    names, columns = names.only(used), (np.cumsum(used, dtype=np.int32) - 1)[columns]
    matrix = csr_array((np.ones(len(rows), bool), (rows, columns)), (named.graph.size, len(names)))
    strays = vertex_ids.only(vertices < 0).texts()
    return Tags(matrix, names, side, strays, sum(block.null_rows for block in blocks))


def read_features(
    snapshot: Snapshot, query: str, named: NamedGraph, memory_limit: int
) -> tuple[Float32Array, int]:
    """Read rows of (vertex, number or array, ...) into a matrix of shape (vertices, features).

    A missing value takes its column's mean. Return the matrix, and how many values were missing.
    """
    source = DescribedQuery(query, describe(snapshot, query))
    columns = dict(enumerate(source.columns[1:], 1))
    numbers = [i for i, column in columns.items() if column.category == "N"]
    texts = {i: _array_text(i, column.type_name) for i, column in columns.items()}
    arrays = [i for i, text in texts.items() if text]
    if not columns or len(numbers) + len(arrays) < len(columns):
        raise OptionError(
            "the features query must have a vertex, and then columns of numbers or number arrays"
        )
    source = _select(snapshot, source, [text or f"c{i}" for i, text in texts.items()])
    ids = IdCollector(source, 0)
    # An array is read as text and numbered like an id, so each distinct one is kept only once.
    array_collectors = {i: IdCollector(source, i) for i in arrays}
    size = named.graph.size
    check_memory(16 * size * len(columns), memory_limit, "the features", "select fewer")
    fields = [field for column in (ids, *array_collectors.values()) for field in column.fields]
    block_rows = _ARRAY_BLOCK_ROWS if arrays else BLOCK_ROWS
    blocks = _read(snapshot, "features", source, fields, numbers, memory_limit, block_rows)
    vertex_ids, id_positions = ids.finish(snapshot)
    vertices, _ = _locate(snapshot, "features", source, vertex_ids, named)
    rows = np.concatenate([vertices[id_positions[block.ids[0]]] for block in blocks])
    in_graph = rows >= 0
    rows = rows[in_graph]
    repeated = np.flatnonzero(np.bincount(rows) > 1)
    if len(repeated):
        raise DataError(f"the features query has more than one row for {named.id_of(repeated[0])}")

    matrices: list[Float32Array] = []
    filled = 0
    for i, column in columns.items():
        if i in arrays:
            codes = np.concatenate([block.ids[1 + arrays.index(i)] for block in blocks])[in_graph]
            array_texts = array_collectors[i].spellings()
            width = _width(column.name, array_texts)
            total_width = width + sum(matrix.shape[1] for matrix in matrices)
            check_memory(24 * size * total_width, memory_limit, "the features", "select fewer")
            values = np.full((size, width), np.nan)
            for vertex, code in zip(rows.tolist(), codes.tolist(), strict=True):
                if text := array_texts[code]:
                    # "nan" is a NULL, which is filled in. A stored NaN is refused, as infinity is.
                    values[vertex] = text.replace("NaN", "inf").split(",")
        else:
            given = np.concatenate([block.numbers[numbers.index(i)] for block in blocks])
            values = np.full((size, 1), np.nan)
            values[rows, 0] = given[in_graph]
        filled += _fill_with_means(column.name, values)
        matrices.append(values.astype(np.float32))
    return np.hstack(matrices), filled


def _array_text(position: int, type_name: str) -> str | None:
    """Return SQL that prints an array as numbers and commas, or None for another type.

    A NULL element prints as "nan".
    """
    if type_name not in _NUMBER_ARRAYS | _PGVECTORS:
        return None
    cast = "::float4[]" if type_name in _PGVECTORS else ""
    return f"coalesce(array_to_string(c{position}{cast}, ',', 'nan'), '')"


def _width(name: str, texts: list[str]) -> int:
    """Return the length that all of a feature's arrays have, or raise if they differ."""
    widths = sorted({text.count(",") + 1 for text in texts if text})
    if not widths:
        raise DataError(f"feature {name} is NULL or empty in every row")
    if len(widths) > 1:
        raise DataError(f"feature {name} has arrays of {widths[0]} and of {widths[-1]} numbers")
    return widths[0]


def _fill_with_means(name: str, values: NDArray[np.float64]) -> int:
    """Replace each NaN with its column's mean, in place, and return how many there were."""
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise DataError(f"feature {name} holds NaN, infinity or a number past 3e38")
    missing = np.isnan(values)
    means = values.sum(axis=0, where=~missing) / np.maximum((~missing).sum(axis=0), 1)
    np.copyto(values, means, where=missing)
    return int(missing.sum())


def _select(snapshot: Snapshot, source: DescribedQuery, values: list[str]) -> DescribedQuery:
    """Return `source` with `values` in place of the columns after the first, under their names."""
    query = f"SELECT c0, {', '.join(values)} FROM {source.relation()}"
    pairs = zip(describe(snapshot, query), source.columns, strict=True)
    return DescribedQuery(query, [replace(new, name=old.name) for new, old in pairs])


def _read(
    snapshot: Snapshot,
    option: str,
    source: DescribedQuery,
    ids: list[IdField],
    numbers: list[int],
    memory_limit: int,
    block_rows: int = BLOCK_ROWS,
) -> list[Block]:
    """Read all of a query's blocks, and raise as soon as they would pass `memory_limit`."""
    blocks, rows = [], 0
    with closing(read_blocks(snapshot, source, ids, numbers, block_rows)) as stream:
        for block in stream:
            blocks.append(block)
            rows += len(block.ids[0])
            needed = rows * (48 + 8 * len(numbers)) + sum(2 * f.numbering.nbytes for f in ids)
            check_memory(needed, memory_limit, f"the {option} query", "select fewer rows")
    if not rows:
        raise DataError(f"the {option} query returns no rows without a NULL")
    return blocks


def _locate(
    snapshot: Snapshot, option: str, source: DescribedQuery, space: IdSpace, named: NamedGraph
) -> tuple[Int32Array, slice]:
    """Return the vertex of each id in `space`, or -1, and the side of the graph that they are on.

    In a bipartite graph that is the side named like the query's first column, or else the only side
    that has any of the ids.
    """
    name, graph = source.columns[0].name, named.graph
    sides = [named.ends.index(name)] if graph.split and name in named.ends else [0, 1]
    found = {i: named.spaces[i].find(snapshot, space) for i in sides[: len(named.spaces)]}
    matching = [i for i, positions in found.items() if (positions >= 0).any()]
    if not matching:
        raise DataError(f"no vertex that the {option} query names is in an edge")
    if len(matching) > 1:
        raise OptionError(
            f"the {option} query's ids are found on both sides of the graph;"
            f" call its first column {named.ends[0]} or {named.ends[1]}"
        )
    [i] = matching
    side = graph.side_of(i * graph.split)
    return np.where(found[i] >= 0, found[i] + side.start, -1).astype(np.int32), side

"""What a second query says about vertices: labels, categories or features."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from joinfit.errors import DataError, OptionError
from joinfit.graph.adjacency import Floats, Ints
from joinfit.graph.loader.blocks import Block, IdField, Source, read_blocks
from joinfit.graph.loader.edges import NamedGraph
from joinfit.graph.loader.ids import IdCollector, IdSpace
from joinfit.graph.memory import check_memory
from joinfit.sql.describe import describe
from joinfit.sql.snapshot import Snapshot


@dataclass
class Tags:
    """Any number of labels or categories for each vertex."""

    matrix: "csr_array[np.bool_]"  # a row for each vertex, and a column for each name
    names: IdSpace
    side: slice  # the vertices that the query is about
    strays: list[str]  # ids that have a tag and are in no edge
    null_rows: int


def read_tags(
    snapshot: Snapshot, option: str, query: str, named: NamedGraph, memory_limit: int
) -> Tags:
    """Read rows of (vertex, tag). A tag that no vertex of the graph has is left out."""
    source = Source(query, describe(snapshot, query))
    if len(source.columns) != 2:
        raise OptionError(f"the {option} query must have two columns, a vertex and its value")
    owners, tags = IdCollector(source, 0), IdCollector(source, 1)
    blocks = _read(snapshot, option, source, owners.fields + tags.fields, [], memory_limit)
    (space, owner_places), (names, tag_places) = owners.finish(snapshot), tags.finish(snapshot)
    vertices, side = _locate(snapshot, option, source, space, named)
    rows = np.concatenate([vertices[owner_places[block.ids[0]]] for block in blocks])
    columns = np.concatenate([tag_places[block.ids[1]] for block in blocks])[rows >= 0]
    used = np.bincount(columns, minlength=len(names)) > 0
    names = names.only(used)
    cells = rows[rows >= 0], (np.cumsum(used, dtype=np.int32) - 1)[columns]
    matrix = csr_array((np.ones(len(columns), bool), cells), (named.graph.size, len(names)))
    strays = space.only(vertices < 0).texts()
    return Tags(matrix, names, side, strays, sum(block.null_rows for block in blocks))


def read_features(
    snapshot: Snapshot, query: str, named: NamedGraph, memory_limit: int
) -> tuple[Floats, int]:
    """Read rows of (vertex, number, ...) as a matrix, and count the cells filled with a mean."""
    source = Source(query, describe(snapshot, query))
    columns = source.columns[1:]
    if not columns or any(column.category != "N" for column in columns):
        raise OptionError("the features query must have a vertex, and then columns of numbers")
    owners = IdCollector(source, 0)
    size = named.graph.size
    check_memory(16 * size * len(columns), memory_limit, "the features", "select fewer")
    numbers = list(range(1, len(source.columns)))
    blocks = _read(snapshot, "features", source, owners.fields, numbers, memory_limit)
    space, places = owners.finish(snapshot)
    vertices, _ = _locate(snapshot, "features", source, space, named)
    rows = np.concatenate([vertices[places[block.ids[0]]] for block in blocks])
    for vertex in np.flatnonzero(np.bincount(rows[rows >= 0]) > 1)[:1]:
        raise DataError(f"the features query has more than one row for {named.id_of(vertex)}")

    features, filled = np.empty((size, len(columns)), np.float32), 0
    for i, column in enumerate(columns):
        values = np.full(size, np.nan)
        values[rows[rows >= 0]] = np.concatenate([block.numbers[i] for block in blocks])[rows >= 0]
        missing = np.isnan(values)
        if (np.abs(values) > np.finfo(np.float32).max).any():
            raise DataError(f"feature {column.name} holds NaN, infinity or a number past 3e38")
        features[:, i] = np.where(missing, 0 if missing.all() else values[~missing].mean(), values)
        filled += int(missing.sum())
    return features, filled


def _read(
    snapshot: Snapshot,
    option: str,
    source: Source,
    ids: list[IdField],
    numbers: list[int],
    memory_limit: int,
) -> list[Block]:
    blocks, rows = [], 0
    with closing(read_blocks(snapshot, source, ids, numbers)) as stream:
        for block in stream:
            blocks.append(block)
            rows += len(block.ids[0])
            needed = rows * (48 + 8 * len(numbers))
            check_memory(needed, memory_limit, f"the {option} query", "select fewer rows")
    if not rows:
        raise DataError(f"the {option} query returns no rows without a NULL")
    return blocks


def _locate(
    snapshot: Snapshot, option: str, source: Source, space: IdSpace, named: NamedGraph
) -> tuple[Ints, slice]:
    """Each id's vertex or -1, on the side named like the ids' column or alone in holding any."""
    name, graph = source.columns[0].name, named.graph
    sides = [named.ends.index(name)] if graph.split and name in named.ends else [0, 1]
    found = {i: named.spaces[i].find(snapshot, space) for i in sides[: len(named.spaces)]}
    matching = [i for i, places in found.items() if (places >= 0).any()]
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

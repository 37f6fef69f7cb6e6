"""Prepare the report's map of a graph model's vectors, with the nearest neighbours of a few."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.blas import one_blas_thread
from joinfit.engine.record import Record
from joinfit.engine.report.layout import Floats32, layout
from joinfit.graph.links import nearest_rows, row_lengths

_MAX_POINTS = 700
_EXAMPLE_COUNT = 6
_EXAMPLE_CANDIDATES = 60  # the examples are chosen among this many of the best-connected points
_NEIGHBOUR_COUNT = 5
_COLOUR_COUNT = 7  # as style.css defines


class MapPoint(NamedTuple):
    """A vertex, placed in the unit square."""

    name: str
    x: float
    y: float
    colour: int | None  # its position in the legend


class MapExample(NamedTuple):
    """A vertex and its nearest neighbours, each with its cosine similarity."""

    point: MapPoint
    neighbours: list[tuple[MapPoint, float]]


class VertexMap(NamedTuple):
    """All that the template draws."""

    points: list[MapPoint]
    examples: list[MapExample]
    legend: list[str]
    coloured_by: str


def vertex_map(record: Record) -> VertexMap:
    """Lay out a sample of the vertices. The two sides of a bipartite graph are sampled equally."""
    assert record.vertices is not None
    ids, vectors = record.vertices.ids, record.vertices.vectors
    lengths, split = row_lengths(vectors), record.parameters["split"]
    sides = [slice(0, split), slice(split, len(ids))] if split else [slice(0, len(ids))]

    def directions(rows: Ints) -> Floats32:
        return vectors[rows] / lengths[rows, None]

    drawn, neighbours_of = [], {}
    for side in sides:
        sample = _sample_by_degree(record, side)
        drawn += sample[: _MAX_POINTS // len(sides)].tolist()
        candidates = sample[:_EXAMPLE_CANDIDATES]
        for row in candidates[_most_diverse(directions(candidates), _EXAMPLE_COUNT // len(sides))]:
            nearest, cosines = nearest_rows(vectors, lengths, row, side, _NEIGHBOUR_COUNT)
            neighbours_of[row] = list(zip(nearest, cosines.tolist(), strict=True))
            drawn += nearest.tolist()
    rows = np.unique(drawn)
    with one_blas_thread(worth_it=True):
        coordinates = layout(directions(rows)).tolist()

    coloured_by, groups = _colour_groups(record, rows)
    legend = [group for group, _ in Counter(filter(None, groups)).most_common(_COLOUR_COUNT)]
    colours = {group: colour for colour, group in enumerate(legend)}
    points = {
        row: MapPoint(ids[row], x, y, colours.get(group))
        for row, (x, y), group in zip(rows.tolist(), coordinates, groups, strict=True)
    }
    examples = [
        MapExample(points[row], [(points[other], cosine) for other, cosine in neighbours])
        for row, neighbours in neighbours_of.items()
    ]
    return VertexMap(list(points.values()), examples, legend, coloured_by)


def _sample_by_degree(record: Record, side: slice) -> Ints:
    """Return a random sample of rows, with the highest degrees first if the record has edges."""
    size = side.stop - side.start
    random = np.random.default_rng(0)
    rows: Ints = side.start + random.choice(size, min(size, _MAX_POINTS), replace=False)
    offsets = record.arrays.get("edge_offsets")
    if offsets is None:
        return rows
    return rows[np.argsort(offsets[rows] - offsets[rows + 1], kind="stable")]


def _most_diverse(directions: Floats32, count: int) -> list[int]:
    """Choose the first row, and then each time the one least like those already chosen."""
    cosines, chosen = directions @ directions.T, [0]
    np.fill_diagonal(cosines, np.inf)
    while len(chosen) < min(count, len(directions)):
        chosen.append(int(cosines[chosen].max(axis=0).argmin()))
    return chosen


def _colour_groups(record: Record, rows: Ints) -> tuple[str, list[str]]:
    """Return what the colours stand for, and each row's group, which is "" for no colour."""
    vertices, arrays, parameters = record.vertices, record.arrays, record.parameters
    assert vertices is not None
    if "head_weights" not in arrays:
        return "side", [vertices.sides[row] if vertices.sides else "" for row in rows]
    scores = vertices.vectors[rows] @ arrays["head_weights"] + arrays["head_biases"]
    split, labels = parameters["split"], parameters["labels"]
    on_labelled_side = (rows < split) == (parameters["labelled_row"] < split)
    pairs = zip(scores.argmax(axis=1), on_labelled_side, strict=True)
    return "predicted label", [labels[best] if labelled else "" for best, labelled in pairs]

"""A map of a graph model's vectors, with the nearest neighbours of a few."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.blas import one_blas_thread
from joinfit.engine.record import Record
from joinfit.engine.report.layout import Points, layout
from joinfit.graph.links import nearest_rows, row_lengths

_DRAWN, _CANDIDATES, _EXAMPLES, _NEIGHBOURS, _COLOURS = 700, 60, 6, 5, 7


class Point(NamedTuple):
    name: str
    x: float
    y: float
    colour: int | None  # a place in the legend


class Example(NamedTuple):
    point: Point
    neighbours: list[tuple[Point, float]]  # with their cosines


class VertexMap(NamedTuple):
    points: list[Point]
    examples: list[Example]
    legend: list[str]
    coloured_by: str


def vertex_map(record: Record) -> VertexMap:
    assert record.vertices is not None
    ids, vectors = record.vertices.ids, record.vertices.vectors
    lengths, split = row_lengths(vectors), record.parameters["split"]
    sides = [slice(0, split), slice(split, len(ids))] if split else [slice(0, len(ids))]

    drawn, nearest = [], {}
    for side in sides:
        rows = _foremost(record, side)
        drawn += rows[: _DRAWN // len(sides)].tolist()
        rows = rows[:_CANDIDATES]
        for row in rows[_spread(vectors[rows] / lengths[rows, None], _EXAMPLES // len(sides))]:
            best, cosines = nearest_rows(vectors, lengths, row, side, _NEIGHBOURS)
            nearest[row] = list(zip(best, cosines.tolist(), strict=True))
            drawn += best.tolist()
    rows = np.unique(drawn)
    with one_blas_thread(worth_it=True):
        places = layout(vectors[rows] / lengths[rows, None]).tolist()
    coloured_by, kinds = _kinds(record, rows)
    legend = [kind for kind, _ in Counter(filter(None, kinds)).most_common(_COLOURS)]
    colours = {kind: colour for colour, kind in enumerate(legend)}
    points = {
        row: Point(ids[row], x, y, colours.get(kind))
        for row, (x, y), kind in zip(rows.tolist(), places, kinds, strict=True)
    }
    examples = [
        Example(points[row], [(points[other], cosine) for other, cosine in neighbours])
        for row, neighbours in nearest.items()
    ]
    return VertexMap(list(points.values()), examples, legend, coloured_by)


def _foremost(record: Record, side: slice) -> Ints:
    """Some rows at random, those with the most edges first where the record knows them."""
    size = side.stop - side.start
    rows: Ints = side.start + np.random.default_rng(0).choice(
        size, min(size, _DRAWN), replace=False
    )
    if (offsets := record.arrays.get("edge_offsets")) is None:
        return rows
    return rows[np.argsort(offsets[rows] - offsets[rows + 1], kind="stable")]


def _spread(directions: Points, count: int) -> list[int]:
    """The first row, and then each time the one least like those that are chosen."""
    cosines, chosen = directions @ directions.T, [0]
    np.fill_diagonal(cosines, np.inf)
    while len(chosen) < min(count, len(directions)):
        chosen.append(int(cosines[chosen].max(axis=0).argmin()))
    return chosen


def _kinds(record: Record, rows: Ints) -> tuple[str, list[str]]:
    """What the colours stand for, and each row's. Empty text has none."""
    vertices, arrays, parameters = record.vertices, record.arrays, record.parameters
    assert vertices is not None
    if "head_weights" not in arrays:
        return "side", [vertices.sides[row] if vertices.sides else "" for row in rows]
    scores = vertices.vectors[rows] @ arrays["head_weights"] + arrays["head_biases"]
    labelled = (rows < parameters["split"]) == (parameters["labelled_row"] < parameters["split"])
    pairs = zip(scores.argmax(axis=1), labelled, strict=True)
    return "likeliest label", [parameters["labels"][best] if has else "" for best, has in pairs]

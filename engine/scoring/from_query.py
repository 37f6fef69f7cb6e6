"""Scoring a query's rows in its own order, a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.evaluator.levels import Finder, Levels, text_finder
from joinfit.engine.job import Job
from joinfit.engine.normalised.relation import Relation
from joinfit.engine.scoring.polynomial import Polynomial
from joinfit.engine.scoring.predictor import Predictor, flat
from joinfit.engine.scoring.sql.layers import Inputs, over
from joinfit.engine.scoring.sql.select import scored
from joinfit.errors import QueryError
from joinfit.planner.elements import select_elements
from joinfit.planner.features import not_finite, number_value
from joinfit.planner.ordering import keeping_order
from joinfit.planner.text import Text
from joinfit.planner.values import as_level
from joinfit.sql.describe import Column, describe
from joinfit.sql.packing import ROW_NUMBER, Field, Packing, Values
from joinfit.sql.snapshot import Snapshot

_FEW_LEVELS = 2000  # are sent to the server sooner than its rows come back


def scores(job: Job, predictor: Predictor) -> Floats:
    if _is_formula(predictor):
        try:
            return job.read(lambda snapshot: _in_server(snapshot, job.query, predictor))
        except QueryError as error:
            # Plain SQL can refuse NaN only by a failed cast. Reading the rows names the cause.
            # It also has no limit of a gigabyte.
            if not str(error.sqlstate).startswith(("22", "54")):
                raise
    return job.read(lambda snapshot: _in_client(snapshot, job.query, predictor))


def _is_formula(predictor: Predictor) -> bool:
    """PostgreSQL multiplies a number by its weight in less time than it takes to send it."""
    form = predictor.form
    if not isinstance(form, Polynomial) or form.outputs > 1:
        return False
    return all(t.additive for t in form.terms) and sum(map(len, predictor.levels)) <= _FEW_LEVELS


def _in_server(snapshot: Snapshot, query: str, predictor: Predictor) -> Floats:
    # The fence keeps the formula's cost from making the plan parallel, which would mix the rows.
    source = f"(SELECT * FROM (\n{keeping_order(query)}\n) q OFFSET 0)"
    columns = _described(snapshot, query, predictor)
    layers = over(source, columns, predictor, [])
    [formula] = scored(predictor, Inputs(predictor, columns), layers, jit=False)
    packing = Packing([Field("score", "float8")])
    [(_, _, data)] = snapshot.stream(packing.select(layers.select({"score": formula})))
    return packing.unpack(data)["score"].data[:, None]


def _in_client(snapshot: Snapshot, query: str, predictor: Predictor) -> Floats:
    features, score = predictor.features, predictor.scorer()
    columns = _described(snapshot, query, predictor)
    found = {column.name: (Text.of(f"q.c{i}"), column) for i, column in enumerate(columns)}
    values = [number_value(feature, *found[feature.column]) for feature in features.numbers[1:]]
    values += [as_level(*found[feature.column]) for feature in features.categories]
    names = f"({', '.join(f'c{i}' for i in range(len(columns)))})" if columns else ""
    finder = cache(lambda category: text_finder(predictor.levels[category]))
    wanted = [Field(f"v{i}", value.carrier) for i, value in enumerate(values)]
    packing = Packing([*wanted, ROW_NUMBER])
    named = {field.name: value for field, value in zip(wanted, values, strict=True)}
    rows = select_elements(
        {name: value.text for name, value in named.items()},
        named,
        lambda items: f"SELECT {items.sql} FROM (\n{keeping_order(query)}\n) q {names}",
    )

    blocks, width = {}, predictor.form.width
    for number, size, data in snapshot.stream(packing.select(rows, packing.block_rows)):
        unpacked = packing.unpack(data)
        block = blocks[number] = np.empty((size, width))
        places = (unpacked[ROW_NUMBER.name].data - 1) % packing.block_rows
        fields = (unpacked[field.name] for field in wanted)
        block[places] = score(_relation(predictor, size, fields, finder))
    return np.concatenate([np.empty((0, width)), *(blocks[number] for number in sorted(blocks))])


def _described(snapshot: Snapshot, query: str, predictor: Predictor) -> Sequence[Column]:
    columns = describe(snapshot, query)
    predictor.inputs.check(columns)
    return columns


def _relation(
    predictor: Predictor, size: int, fields: Iterator[Values], finder: Callable[[int], Finder]
) -> Relation:
    numbers, categories = predictor.features.numbers[1:], predictor.features.categories
    matrix, codes = np.empty((len(numbers), size)), np.empty((len(categories), size), np.int32)
    for row, feature, (column, nulls) in zip(matrix, numbers, fields, strict=False):
        if np.isinf(column).any():
            raise not_finite(feature)
        row[:] = column if nulls is None else np.where(nulls, np.nan, column)
    for category, (feature, field) in enumerate(zip(categories, fields, strict=True)):
        if field.data.dtype == np.uint8:
            codes[category] = finder(category)(field, size)
            continue
        levels = Levels(boolean=feature.kind == "boolean")
        own = levels.codes(field, size)
        codes[category] = predictor.places(category, levels.labels(np.arange(levels.count)))[own]
    return flat(matrix, codes)

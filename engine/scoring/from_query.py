"""Scoring a query's rows in its own order, a block at a time."""

from collections.abc import Iterator

import numpy as np

from joinfit.engine.evaluator.blocks import Floats
from joinfit.engine.evaluator.levels import Levels
from joinfit.engine.job import Job
from joinfit.engine.normalised.relation import Relation
from joinfit.engine.scoring.predictor import Predictor, flat
from joinfit.planner.features import not_finite, number_value
from joinfit.planner.ordering import keeping_order
from joinfit.planner.text import Text
from joinfit.planner.values import as_level
from joinfit.sql.describe import describe
from joinfit.sql.packing import ROW_NUMBER, Field, Packing, Values
from joinfit.sql.snapshot import Snapshot


def scores(job: Job, predictor: Predictor) -> Floats:
    numbers, categories = predictor.features.numbers[1:], predictor.features.categories
    score = predictor.scorer()

    def read(snapshot: Snapshot) -> Floats:
        columns = describe(snapshot, job.query)
        predictor.inputs.check(columns)
        found = {column.name: (Text.of(f"q.c{i}"), column) for i, column in enumerate(columns)}
        values = [number_value(feature, *found[feature.column]) for feature in numbers]
        values += [as_level(*found[feature.column]) for feature in categories]
        wanted = [Field(f"v{i}", value.carrier) for i, value in enumerate(values)]
        packing = Packing([*wanted, ROW_NUMBER])
        items = ", ".join(f"{value.text.sql} AS v{i}" for i, value in enumerate(values))
        names = f"({', '.join(f'c{i}' for i in range(len(columns)))})" if columns else ""
        rows = f"SELECT {items} FROM (\n{keeping_order(job.query)}\n) q {names}"

        blocks = {}
        for number, size, data in snapshot.stream(packing.select(rows, packing.block_rows)):
            unpacked = packing.unpack(data)
            relation = _relation(predictor, size, (unpacked[field.name] for field in wanted))
            block = blocks[number] = np.empty((size, predictor.form.width))
            block[(unpacked[ROW_NUMBER.name].data - 1) % packing.block_rows] = score(relation)
        none = np.empty((0, predictor.form.width))
        return np.concatenate([none, *(blocks[number] for number in sorted(blocks))])

    return job.read(read)


def _relation(predictor: Predictor, size: int, fields: Iterator[Values]) -> Relation:
    numbers, categories = predictor.features.numbers[1:], predictor.features.categories
    matrix, codes = np.empty((len(numbers), size)), np.empty((len(categories), size), np.int32)
    for row, feature, (column, nulls) in zip(matrix, numbers, fields, strict=False):
        if np.isinf(column).any():
            raise not_finite(feature)
        row[:] = column if nulls is None else np.where(nulls, np.nan, column)
    for category, (feature, field) in enumerate(zip(categories, fields, strict=True)):
        levels = Levels(boolean=feature.kind == "boolean")
        own = levels.codes(field, size)
        codes[category] = predictor.places(category, levels.labels(np.arange(levels.count)))[own]
    return flat(matrix, codes)

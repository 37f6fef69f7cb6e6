"""Reading a query's features in its own order, a block at a time, to score them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from joinfit.engine.evaluator.blocks import Floats, Ints
from joinfit.engine.evaluator.levels import Levels
from joinfit.engine.job import Job
from joinfit.planner.features import Feature, Features, not_finite, number_value
from joinfit.planner.text import Text
from joinfit.planner.values import as_level
from joinfit.sql.describe import describe
from joinfit.sql.packing import ROW_NUMBER, Field, Packing
from joinfit.sql.snapshot import Snapshot


@dataclass(frozen=True)
class Batch:
    numbers: Floats  # a column for each; NULL is NaN
    categories: list[tuple[list[str | None], Ints]]  # some levels, and each row's place among them


def scores(
    job: Job,
    numbers: Sequence[Feature],
    categories: Sequence[Feature],
    score: Callable[[Batch], Floats],
) -> Floats:
    def read(snapshot: Snapshot) -> Floats:
        columns = describe(snapshot, job.query)
        Features(tuple(numbers), tuple(categories)).check(columns)
        found = {column.name: (Text.of(f"q.c{i}"), column) for i, column in enumerate(columns)}
        values = [number_value(feature, *found[feature.column]) for feature in numbers]
        values += [as_level(*found[feature.column]) for feature in categories]
        wanted = [Field(f"v{i}", value.carrier) for i, value in enumerate(values)]
        packing = Packing([*wanted, ROW_NUMBER])
        items = ", ".join(f"{value.text.sql} AS v{i}" for i, value in enumerate(values))
        names = f"({', '.join(f'c{i}' for i in range(len(columns)))})" if columns else ""
        rows = f"SELECT {items} FROM (\n{job.query}\n) q {names}"

        blocks = {}
        for number, size, data in snapshot.stream(packing.select(rows, packing.block_rows)):
            unpacked = packing.unpack(data)
            fields = (unpacked[field.name] for field in wanted)
            matrix = np.empty((size, len(numbers)), order="F")
            for i, (feature, (column, nulls)) in enumerate(zip(numbers, fields, strict=False)):
                if np.isinf(column).any():
                    raise not_finite(feature)
                matrix[:, i] = column if nulls is None else np.where(nulls, np.nan, column)
            coded = []
            for feature, field in zip(categories, fields, strict=True):
                levels = Levels(boolean=feature.kind == "boolean")
                codes = levels.codes(field, size)
                coded.append((levels.labels(np.arange(levels.count)), codes))
            block = blocks[number] = np.empty(size)
            block[(unpacked[ROW_NUMBER.name].data - 1) % packing.block_rows] = score(
                Batch(matrix, coded)
            )
        return np.concatenate([np.empty(0), *(blocks[number] for number in sorted(blocks))])

    return job.read(read)

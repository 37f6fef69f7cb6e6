"""Scoring a query's rows in its own order, a block at a time."""

import threading
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.evaluator.levels import Finder, Levels, text_finder
from joinfit.engine.job import Job
from joinfit.engine.normalised.relation import Relation
from joinfit.engine.scoring.forest import Forest
from joinfit.engine.scoring.in_order import InOrder
from joinfit.engine.scoring.predictor import Predictor, flat
from joinfit.engine.scoring.sql.layers import Inputs, over, own_faults
from joinfit.engine.scoring.sql.select import scored
from joinfit.engine.texts import Texts
from joinfit.errors import QueryError
from joinfit.planner.elements import select_elements
from joinfit.planner.features import not_finite, number_value
from joinfit.planner.text import Text
from joinfit.planner.values import as_level
from joinfit.sql.packing import Field, Values
from joinfit.sql.snapshot import Snapshot

_FEW_LEVELS = 2000  # are sent to the server sooner than its rows come back
# Only PostgreSQL refuses a product that underflows or overflows, or a block of a gigabyte.
_SERVER_LIMITS = ("22003", "54")


def scores(job: Job, predictor: Predictor) -> Floats:
    def read(snapshot: Snapshot, plainly: bool) -> list[Floats]:
        rows = InOrder(snapshot, job.query, may_cut=not plainly)
        predictor.inputs.check(rows.columns)
        # PostgreSQL multiplies a number by its weight in less time than it takes to send it.
        short = predictor.form.additive and sum(map(len, predictor.levels)) <= _FEW_LEVELS
        return (_in_server if short and not plainly else _in_client)(rows, predictor)

    try:
        with own_faults(predictor.features):
            blocks = job.read(lambda snapshot: read(snapshot, plainly=False))
    except QueryError as error:
        if not str(error.sqlstate).startswith(_SERVER_LIMITS):
            raise
        blocks = job.read(lambda snapshot: read(snapshot, plainly=True))
    return np.concatenate([np.empty((0, predictor.form.width)), *blocks])


def _in_server(rows: InOrder, predictor: Predictor) -> list[Floats]:
    inputs = Inputs(predictor, rows.columns)

    def select(source: str) -> str:
        layers = over(source, rows.columns, predictor, [])
        [formula] = scored(predictor, inputs, layers, jit=False)
        return layers.select({"score": formula})

    return rows.map([Field("score", "float8")], select, lambda _, got: got["score"].data[:, None])


def _in_client(rows: InOrder, predictor: Predictor) -> list[Floats]:
    features, columns = predictor.features, rows.columns
    found = {column.name: (Text.of(f"q.c{i}"), column) for i, column in enumerate(columns)}
    values = [number_value(feature, *found[feature.column]) for feature in features.numbers[1:]]
    values += [as_level(*found[feature.column]) for feature in features.categories]
    named = {f"v{i}": value for i, value in enumerate(values)}
    texts = {name: value.text for name, value in named.items()}
    names = f"({', '.join(f'c{i}' for i in range(len(columns)))})" if columns else ""

    def select(source: str) -> str:
        return select_elements(texts, named, lambda i: f"SELECT {i.sql} FROM {source} q {names}")

    # A large model is laid out for scoring while the server reads the first blocks.
    lock, scorer = threading.Lock(), cache(predictor.scorer)
    finders = cache(lambda category: _finder(predictor, category))

    def finder(category: int) -> Finder:
        with lock:
            return finders(category)

    def score(size: int, fields: dict[str, Values]) -> Floats:
        relation = _relation(predictor, size, (fields[name] for name in named), finder)
        with lock:
            scores_of = scorer()
        return scores_of(relation)

    return rows.map([Field(name, value.carrier) for name, value in named.items()], select, score)


def _finder(predictor: Predictor, category: int) -> Finder:
    levels = predictor.levels[category]
    if not isinstance(predictor.form, Forest):
        return text_finder(levels)
    listed = predictor.form.listed_levels.get(category, np.zeros(0, np.int32))
    find, places = text_finder(Texts.of(levels).take(listed)), np.append(listed, -1)
    return lambda values, rows: places.take(find(values, rows))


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

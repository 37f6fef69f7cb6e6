"""Scoring a query's rows in its own order, a block at a time."""

import threading
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.join.levels import Finder, Levels, text_finder
from joinfit.engine.join.rows.feature_table import FeatureTable
from joinfit.engine.scoring.inputs.compatibility import check_columns
from joinfit.engine.scoring.inputs.in_order import InOrder
from joinfit.engine.scoring.inputs.nulls import input_columns, warn_of_nulls
from joinfit.engine.scoring.inputs.rows import flat
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.features import FeatureSql, translated_errors
from joinfit.engine.scoring.sql.select import score_expressions
from joinfit.engine.texts import Texts
from joinfit.errors import QueryError
from joinfit.planner.emit.elements import select_elements
from joinfit.planner.features.arrays import shapes_named
from joinfit.planner.features.roles import not_finite, number_value
from joinfit.planner.features.values import as_level
from joinfit.planner.parse.text import SqlText
from joinfit.sql.packing import NULL_TEXT, Field, Values
from joinfit.sql.quoting import identifier
from joinfit.sql.snapshot import Snapshot

_FEW_LEVELS = 2000  # are sent to the server sooner than its rows come back
# Where only scores cross the wire, looking for NULLs costs a field more. Long queries are spared.
_FEW_ROWS = 100_000
_MASK_BITS = 62
# Only PostgreSQL refuses a product that underflows or overflows, or a block of a gigabyte.
_SERVER_LIMITS = ("22003", "54")


def scores(job: Job, predictor: Predictor) -> Floats:
    present: set[str] = set()  # the columns that have had a value in some row

    def read(snapshot: Snapshot, plainly: bool) -> list[Floats]:
        rows = InOrder(snapshot, job.query, may_cut=not plainly)
        check_columns(predictor, predictor.inputs, rows.columns)
        # PostgreSQL multiplies a number by its weight in less time than it takes to send it.
        short = predictor.has_additive_score and sum(map(len, predictor.levels)) <= _FEW_LEVELS
        with shapes_named(job.query, snapshot):
            return (_in_server if short and not plainly else _in_client)(rows, predictor, present)

    try:
        with translated_errors(predictor.features):
            blocks = job.read(lambda snapshot: read(snapshot, plainly=False))
    except QueryError as error:
        if not str(error.sqlstate).startswith(_SERVER_LIMITS):
            raise
        blocks = job.read(lambda snapshot: read(snapshot, plainly=True))
    warn_of_nulls(predictor.features, present, sum(map(len, blocks)))
    return np.concatenate([np.empty((0, predictor.form.width)), *blocks])


def _in_server(rows: InOrder, predictor: Predictor, present: set[str]) -> list[Floats]:
    inputs, watched = (
        FeatureSql(predictor.features, predictor.packed_levels, rows.columns),
        input_columns(predictor.features),
    )
    if rows.expected_rows > _FEW_ROWS:
        present.update(watched)
        watched = []
    # Each of these fields has a bit for each of its columns, which is set where that has a value.
    masks = {f"mask{i}": watched[i : i + _MASK_BITS] for i in range(0, len(watched), _MASK_BITS)}

    def select(source: str) -> str:
        layers = inputs.start_select(source)
        layers.carried = list(map(_mask, masks.values()))
        [formula] = score_expressions(predictor, inputs, layers, jit=False)
        return layers.select({"score": formula} | dict(zip(masks, layers.carried, strict=True)))

    def score(_: int, fields: dict[str, Values]) -> Floats:
        for mask, names in masks.items():
            bits = int(np.bitwise_or.reduce(fields[mask].data))
            present.update([name for i, name in enumerate(names) if bits >> i & 1])
        return fields["score"].data[:, None]

    fields = [Field("score", "float8"), *(Field(mask, "int8", nullable=False) for mask in masks)]
    return rows.map(fields, select, score)


def _mask(columns: list[str]) -> str:
    bits = (f"num_nonnulls({identifier(name)}) * {1 << i}::int8" for i, name in enumerate(columns))
    return " + ".join(bits)


def _in_client(rows: InOrder, predictor: Predictor, present: set[str]) -> list[Floats]:
    features, columns = predictor.features, rows.columns
    found = {column.name: (SqlText.of(f"q.c{i}"), column) for i, column in enumerate(columns)}
    values = [number_value(feature, *found[feature.column]) for feature in features.numbers[1:]]
    values += [as_level(*found[feature.column]) for feature in features.categories]
    named = {f"v{i}": value for i, value in enumerate(values)}
    read = (*features.numbers[1:], *features.categories)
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
        for feature, name in zip(read, named, strict=True):
            if feature.column not in present and _has_value(fields[name]):
                present.add(feature.column)
        relation = _relation(predictor, size, (fields[name] for name in named), finder)
        with lock:
            scores_of = scorer()
        return scores_of(relation)

    return rows.map([Field(name, value.carrier) for name, value in named.items()], select, score)


def _has_value(field: Values) -> bool:
    if field.data.dtype == np.uint8:
        return field.data.tobytes().replace(NULL_TEXT + b"\0", b"") != b""
    if field.nulls is not None:
        return not field.nulls.all()
    return not np.isnan(field.data).all()


def _finder(predictor: Predictor, category: int) -> Finder:
    levels = predictor.levels[category]
    listed = predictor.form.levels_in_use(category)
    if listed is None:
        return text_finder(levels)
    find, places = text_finder(Texts.of(levels).take(listed)), np.append(listed, -1)
    return lambda values, rows: places.take(find(values, rows))


def _relation(
    predictor: Predictor, size: int, fields: Iterator[Values], finder: Callable[[int], Finder]
) -> FeatureTable:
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
        codes[category] = predictor.level_positions(
            category, levels.labels(np.arange(levels.count))
        )[own]
    return flat(matrix, codes)

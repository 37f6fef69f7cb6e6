"""Score a query's rows, and return the scores in the query's own order.

PostgreSQL multiplies a number by its weight in less time than it takes to send it. So a linear
model with few levels is scored in the server, and only its scores cross the wire. For any other
model the features are read, and scored here a block at a time.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.join.levels import Finder, Levels, text_finder
from joinfit.engine.join.rows.feature_table import FeatureTable
from joinfit.engine.scoring.inputs.compatibility import check_columns
from joinfit.engine.scoring.inputs.nulls import input_columns, warn_of_nulls
from joinfit.engine.scoring.inputs.ordered_scan import OrderedScan
from joinfit.engine.scoring.inputs.rows import flat
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.features import FeatureSql, translated_errors
from joinfit.engine.scoring.sql.select import score_expressions
from joinfit.errors import QueryError
from joinfit.planner.emit.elements import select_elements
from joinfit.planner.features.arrays import shapes_named
from joinfit.planner.features.roles import not_finite, number_value
from joinfit.planner.features.values import as_level
from joinfit.planner.parse.text import SqlText
from joinfit.sql.packing import NULL_TEXT, Field, Values
from joinfit.sql.quoting import identifier
from joinfit.sql.snapshot import Snapshot

_MAX_LEVELS_IN_SERVER = 2000  # more take longer to send than the rows take to come back
# To find all-NULL columns, the server must send an extra field. Queries with more rows skip that.
_MAX_ROWS_CHECKED_FOR_NULLS = 100_000
_MASK_BITS = 62
# The SQLSTATEs of a product that underflows or overflows, and of a block of a gigabyte.
_SERVER_LIMITS = ("22003", "54")


def scores(job: Job, predictor: Predictor) -> Floats:
    """Return the scores of the job's query, of shape (rows, width)."""
    present: set[str] = set()  # the columns that have had a value in some row
    level_count = sum(map(len, predictor.levels))
    suits_server = predictor.has_additive_score and level_count <= _MAX_LEVELS_IN_SERVER

    def read(snapshot: Snapshot, cautiously: bool) -> list[Floats]:
        scan = OrderedScan(snapshot, job.query, may_cut=not cautiously)
        check_columns(predictor, predictor.inputs, scan.columns)
        if suits_server and not cautiously:
            return _score_in_server(scan, predictor, present)
        return _score_in_client(scan, predictor, present)

    with shapes_named(job.query, job.read):
        try:
            with translated_errors(predictor.features):
                blocks = job.read(partial(read, cautiously=False))
        except QueryError as error:
            if not str(error.sqlstate).startswith(_SERVER_LIMITS):
                raise
            # Reading by COPY and scoring in NumPy has neither limit.
            blocks = job.read(partial(read, cautiously=True))
    warn_of_nulls(predictor.features, present, sum(map(len, blocks)))
    return np.concatenate([np.empty((0, predictor.form.width)), *blocks])


def _score_in_server(scan: OrderedScan, predictor: Predictor, present: set[str]) -> list[Floats]:
    features = FeatureSql(predictor.features, predictor.packed_levels, scan.columns)
    checked = input_columns(predictor.features)
    if scan.expected_rows > _MAX_ROWS_CHECKED_FOR_NULLS:
        present.update(checked)
        checked = []
    # Each of these fields has a bit for each of its columns, which is set where that has a value.
    masks = {f"mask{i}": checked[i : i + _MASK_BITS] for i in range(0, len(checked), _MASK_BITS)}

    def select_scores(source: str) -> str:
        select = features.start_select(source)
        select.carried = list(map(_presence_mask, masks.values()))
        [score] = score_expressions(predictor, features, select, jit=False)
        return select.select({"score": score} | dict(zip(masks, select.carried, strict=True)))

    def receive(_: int, block: dict[str, Values]) -> Floats:
        for mask, names in masks.items():
            bits = int(np.bitwise_or.reduce(block[mask].data))
            present.update([name for i, name in enumerate(names) if bits >> i & 1])
        return block["score"].data[:, None]

    fields = [Field("score", "float8"), *(Field(mask, "int8", nullable=False) for mask in masks)]
    return scan.map(fields, select_scores, receive)


def _presence_mask(columns: list[str]) -> str:
    bits = (f"num_nonnulls({identifier(name)}) * {1 << i}::int8" for i, name in enumerate(columns))
    return " + ".join(bits)


def _score_in_client(scan: OrderedScan, predictor: Predictor, present: set[str]) -> list[Floats]:
    numbers, categories = predictor.features.numbers[1:], predictor.features.categories
    aliases = [f"c{i}" for i in range(len(scan.columns))]
    columns = {
        column.name: (SqlText.of(f"q.{alias}"), column)
        for alias, column in zip(aliases, scan.columns, strict=True)
    }
    inputs = [number_value(feature, *columns[feature.column]) for feature in numbers]
    inputs += [as_level(*columns[feature.column]) for feature in categories]
    values = {f"v{i}": value for i, value in enumerate(inputs)}
    texts = {name: value.text for name, value in values.items()}
    alias_list = f"({', '.join(aliases)})" if aliases else ""

    def select_features(source: str) -> str:
        return select_elements(
            texts, values, lambda items: f"SELECT {items.sql} FROM {source} q {alias_list}"
        )

    # These are slow to make for a large model. So the first thread that needs one makes it, while
    # the server goes on reading.
    lock = threading.Lock()
    cached_scorer, cached_finder = cache(predictor.scorer), cache(partial(_level_finder, predictor))

    def finder(category: int) -> Finder:
        with lock:
            return cached_finder(category)

    def score(size: int, block: dict[str, Values]) -> Floats:
        fields = [block[name] for name in values]
        for feature, field in zip((*numbers, *categories), fields, strict=True):
            if feature.column not in present and _has_value(field):
                present.add(feature.column)
        rows = _feature_table(predictor, size, fields, finder)
        with lock:
            scorer = cached_scorer()
        return scorer(rows)

    fields = [Field(name, value.carrier) for name, value in values.items()]
    return scan.map(fields, select_features, score)


def _is_text(field: Values) -> bool:
    return bool(field.data.dtype == np.uint8)


def _has_value(field: Values) -> bool:
    if _is_text(field):
        return field.data.tobytes().replace(NULL_TEXT + b"\0", b"") != b""
    if field.nulls is not None:
        return not field.nulls.all()
    return not np.isnan(field.data).all()


def _level_finder(predictor: Predictor, category: int) -> Finder:
    """Return a function from texts to their levels' positions. It knows only those that matter."""
    levels, in_use = predictor.packed_levels[category], predictor.form.levels_in_use(category)
    if in_use is None:
        return text_finder(levels)
    find, positions = text_finder(levels.take(in_use)), np.append(in_use, -1)
    return lambda values, rows: positions.take(find(values, rows))


def _feature_table(
    predictor: Predictor, size: int, fields: Sequence[Values], finder: Callable[[int], Finder]
) -> FeatureTable:
    """Return a block of `size` rows, from the fields of its numbers and then of its categories."""
    numbers, categories = predictor.features.numbers[1:], predictor.features.categories
    matrix, codes = np.empty((len(numbers), size)), np.empty((len(categories), size), np.int32)
    for index, feature in enumerate(numbers):
        column, nulls = fields[index]
        if np.isinf(column).any():
            raise not_finite(feature)
        matrix[index] = column if nulls is None else np.where(nulls, np.nan, column)
    for category, feature in enumerate(categories):
        field = fields[len(numbers) + category]
        if _is_text(field):
            codes[category] = finder(category)(field, size)
        else:  # integers: only the block's distinct ones are written as text and looked up
            distinct = Levels(boolean=feature.kind == "boolean")
            block_codes = distinct.codes(field, size)
            names = distinct.labels(np.arange(distinct.count))
            codes[category] = predictor.level_positions(category, names)[block_codes]
    return flat(matrix, codes)

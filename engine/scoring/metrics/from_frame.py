"""Measure a predictor on the labelled rows of a data frame, treated as a join of one table."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import narwhals as nw
import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.scoring.inputs.frame_levels import LevelMatcher
from joinfit.engine.scoring.inputs.from_frame import feature_tables, read_numbers
from joinfit.engine.scoring.metrics.measuring import Measured, measure
from joinfit.engine.scoring.predictor import Predictor
from joinfit.errors import DataError
from joinfit.planner.features.roles import GREATEST_WEIGHT, LEAST_WEIGHT, bad_weight

_UNLIMITED_BYTES = 1 << 62  # the rows are in memory already
_FOLD = 0
_UNSEEN_CLASS = "\0"  # no text in PostgreSQL can be this


def measure_frame(predictor: Predictor, frame: nw.DataFrame[Any]) -> Measured:
    """Return the metrics and curves on a frame.

    As in a query, the sample weight is optional, and rows with no label or no weight are left out.
    """
    features, weights = predictor.features, None
    label = features.numbers[0]
    if label.column not in frame.columns:
        raise DataError(f'the data frame has no column "{label.column}", which is the label')
    frame = frame.drop_nulls([label.column])
    if features.weight and features.weight.column in frame.columns:
        [weights] = read_numbers(features.weight, frame.get_column(features.weight.column))
        if not ((weights >= 0) & (weights <= GREATEST_WEIGHT)).all():
            raise bad_weight(features.weight)
        kept = np.flatnonzero(weights > LEAST_WEIGHT)
        frame, weights = frame[kept], weights[kept]
    if not len(frame):
        raise DataError("there is nothing to evaluate on: the data frame has no labelled rows")

    labels, classes = _read_labels(predictor, frame.get_column(label.column))
    chunks, start = [], 0
    for table in feature_tables(predictor, frame):
        block = slice(start, start + table.size)
        block_weights = None if weights is None else weights[block]
        chunks.append(Chunk(table, _FOLD, labels[block], block_weights))
        start = block.stop
    rows = JoinRows(
        features=features,
        levels=list(predictor.levels),
        classes=classes,
        chunks=chunks,
        counts={_FOLD: float(len(frame))},
        unlabelled=0,
        factorised=[],
        plan="",
        store=ArrayStore(_UNLIMITED_BYTES),
        pool=ThreadPoolExecutor(1),
        threads=1,
    )
    with rows:
        return measure(predictor, rows, [_FOLD], "the data frame's rows")


def _read_labels(predictor: Predictor, series: nw.Series[Any]) -> tuple[Floats, list[str]]:
    """Return the labels, and for a classifier the classes among which they are positions."""
    label = predictor.features.numbers[0]
    if predictor.classes is None:
        return read_numbers(label, series)[0], []
    names = list(predictor.classes.names)
    positions = LevelMatcher(label, names).positions(series)
    return np.where(positions < 0, len(names), positions).astype(float), [*names, _UNSEEN_CLASS]

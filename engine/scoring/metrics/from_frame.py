"""A model's metrics on the labelled rows of a data frame."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.scoring.inputs import from_frame
from joinfit.engine.scoring.metrics.measuring import Measured, measure
from joinfit.engine.scoring.predictor import Predictor
from joinfit.errors import DataError
from joinfit.planner.features.roles import GREATEST_WEIGHT, LEAST_WEIGHT, bad_weight

_UNLIMITED = 1 << 62  # the rows are in memory already


def measure_frame(predictor: Predictor, frame: nw.DataFrame[Any]) -> Measured:
    """As of a query: rows with no label or of weight 0 are left out, and weights are optional."""
    features, weights = predictor.features, None
    label = features.numbers[0]
    if label.column not in frame.columns:
        raise DataError(f'the data frame has no column "{label.column}", which is the label')
    frame = frame.drop_nulls([label.column])
    if features.weight and features.weight.column in frame.columns:
        [weights] = from_frame.numbers(features.weight, frame.get_column(features.weight.column))
        if not ((weights >= 0) & (weights <= GREATEST_WEIGHT)).all():
            raise bad_weight(features.weight)
        kept = np.flatnonzero(weights > LEAST_WEIGHT)
        frame, weights = frame[kept], weights[kept]
    if not len(frame):
        raise DataError("there is nothing to evaluate on: the data frame has no labelled rows")

    labels, classes = _labels(predictor, frame.get_column(label.column))
    chunks, start = [], 0
    for rows in from_frame.relations(predictor, frame):
        own = slice(start, start + rows.size)
        chunks.append(Chunk(rows, 0, labels[own], None if weights is None else weights[own]))
        start = own.stop
    counts, levels, store = {0: float(start)}, list(predictor.levels), ArrayStore(_UNLIMITED)
    pool = ThreadPoolExecutor(1)
    with JoinRows(features, levels, classes, chunks, counts, 0, [], "", store, pool, 1) as blocks:
        return measure(predictor, blocks, counts, "the data frame's rows")


def _labels(predictor: Predictor, series: nw.Series[Any]) -> tuple[Floats, list[str]]:
    """A classifier's are places among some classes, the last of which stands for any unseen one."""
    features = predictor.features
    if predictor.classes is None:
        return from_frame.numbers(features.numbers[0], series)[0], []
    names = list(predictor.classes.names)
    of_label = replace(
        predictor, features=replace(features, categories=features.numbers[:1]), levels=[names]
    )
    places = from_frame.Coder(of_label, 0).codes(series)
    return np.where(places < 0, len(names), places).astype(float), [*names, "\0"]

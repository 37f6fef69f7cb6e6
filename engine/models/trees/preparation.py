"""Preparing a join's rows for trees: finding 0/1 classes, cutting chunks, and counting rows."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.training.counting import rows_behind
from joinfit.planner.features.values import NUMBERS

_SCORES_PER_CHUNK = 1 << 19  # rows times classes; each thread holds a few arrays of this size
_LARGEST_COUNT = 2**31 - 1


class RowCounts(NamedTuple):
    """How many rows each of the query's rows stands for, according to its sample weight."""

    by_chunk: dict[Chunk, Codes]  # whole numbers from 1; empty if every row stands for one
    mean: float


def with_binary_classes(data: JoinRows) -> JoinRows:
    """Turn a numeric label that takes exactly the values 0 and 1 into a class."""
    features, label = data.features, data.features.numbers[0]
    if features.target != "number" or label.type_name not in NUMBERS:
        return data
    # A sample could miss a third value, so a sampled join is judged by its relations.
    factors = [factor for root in data.factorised for factor in root.walk()]
    labels = [factor.label for factor in factors if factor.label is not None]
    zeros = ones = 0
    for values in labels or [chunk.label for chunk in data.chunks]:
        is_zero, is_one = values == 0, values == 1
        data.store.release()
        if not (is_zero | is_one).all():
            return data
        zeros += int(is_zero.sum())
        ones += int(is_one.sum())
    if not (zeros and ones):
        return data
    # The values 0 and 1 are already the indices of their classes.
    features = replace(features, target="class", groups=(label,))
    return replace(data, features=features, classes=["0", "1"])


def with_short_chunks(data: JoinRows) -> JoinRows:
    """Cut the chunks so that a chunk's scores for all classes are small. Nothing is copied."""
    longest = max(_SCORES_PER_CHUNK // max(len(data.classes), 1), 1)
    chunks = [
        chunk.take(slice(start, start + longest))
        for chunk in data.chunks
        for start in range(0, chunk.rows.size, longest)
    ]
    return replace(data, chunks=chunks)


def count_rows(data: JoinRows, training: Collection[int]) -> RowCounts:
    """Turn the sample weights into counts. In a sampled join, they count rows of the sample."""
    behind = rows_behind(data, training)
    mean = behind.rows / behind.listed
    if mean == 1:
        return RowCounts({}, 1)
    chunks = data.chunks_in(training)
    total_weight = sum(data.map(lambda chunk: chunk.weights_or_ones().sum(), chunks))
    weight_of_one_row = total_weight / (mean * sum(chunk.rows.size for chunk in chunks))

    def counts(chunk: Chunk) -> Codes:
        rounded = np.rint(chunk.weights_or_ones() / weight_of_one_row).clip(1, _LARGEST_COUNT)
        return data.store.keep(rounded.astype(np.int32))

    return RowCounts(dict(zip(data.chunks, data.map(counts, data.chunks), strict=True)), mean)

"""What trees make of a join's rows before binning them: classes, chunks and counts."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from joinfit.engine.join.rows.feature_table import Chunk, Codes, Link
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.training.counting import rows_behind
from joinfit.planner.features.values import NUMBERS

_CHUNK_SCORES = 1 << 19  # rows times classes, of which each thread holds a few arrays
_LARGEST_COUNT = 2**31 - 1


class Counts(NamedTuple):
    """How many rows each row stands for."""

    by_chunk: dict[Chunk, Codes]  # whole numbers from 1; empty if every row stands for one
    mean: float


def with_binary_classes(blocks: JoinRows) -> JoinRows:
    """Return the blocks with a label of only 0 and 1 as a class, and any others unchanged."""
    features, label = blocks.features, blocks.features.numbers[0]
    if features.target != "number" or label.type_name not in NUMBERS:
        return blocks
    # A sample could miss a third value, so a sampled join is judged by its relations.
    factors = [factor for root in blocks.factorised for factor in root.walk()]
    labels = [factor.label for factor in factors if factor.label is not None]
    zeros = ones = 0
    for values in labels or [chunk.label for chunk in blocks.chunks]:
        is_zero, is_one = values == 0, values == 1
        blocks.store.release()
        if not (is_zero | is_one).all():
            return blocks
        zeros += int(is_zero.sum())
        ones += int(is_one.sum())
    if not (zeros and ones):
        return blocks
    # The values 0 and 1 are already the places of their classes.
    features = replace(features, target="class", groups=(label,))
    return replace(blocks, features=features, classes=["0", "1"])


def with_short_chunks(blocks: JoinRows) -> JoinRows:
    """Cut the chunks so that a chunk's scores for all classes are small. Nothing is copied."""
    longest = max(_CHUNK_SCORES // max(len(blocks.classes), 1), 1)
    return replace(blocks, chunks=[cut for c in blocks.chunks for cut in _cut(c, longest)])


def _cut(chunk: Chunk, longest: int) -> Iterator[Chunk]:
    for start in range(0, chunk.rows.size, longest):
        run = slice(start, start + longest)
        label = chunk.label[run]
        rows = replace(
            chunk.rows,
            size=len(label),
            numbers=chunk.rows.numbers[run],
            codes=chunk.rows.codes[run],
            links=tuple(Link(below, linked[run]) for below, linked in chunk.rows.links),
        )
        weights = None if chunk.weights is None else chunk.weights[run]
        yield replace(chunk, rows=rows, label=label, weights=weights)


def count_rows(blocks: JoinRows, training: Collection[int]) -> Counts:
    """Turn the sample weights into counts. Of a sampled join, they count the sample's rows."""
    behind = rows_behind(blocks, training)
    mean = behind.rows / behind.listed
    if mean == 1:
        return Counts({}, 1)
    chunks = blocks.of(training)
    total = sum(blocks.map(lambda chunk: chunk.weights_or_ones().sum(), chunks))
    row_weight = total / (mean * sum(chunk.rows.size for chunk in chunks))

    def counts(chunk: Chunk) -> Codes:
        rounded = np.rint(chunk.weights_or_ones() / row_weight).clip(1, _LARGEST_COUNT)
        return blocks.store.keep(rounded.astype(np.int32))

    return Counts(dict(zip(blocks.chunks, blocks.map(counts, blocks.chunks), strict=True)), mean)

"""Measuring how many of a level's rows it takes to make one independent label.

`orders JOIN customers` repeats a customer's label once for each order, and the copies are no new
evidence about a level. If label i is in mᵢ of a level's rows, the variance of the level's mean is

    D = Σ mᵢ² / Σ mᵢ

times what independent rows would give. That is Kish's design effect. For a category of the
customers it is about the number of orders per customer. For a category of the orders it is about 1,
as a customer's orders fall in different levels.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable
from joinfit.engine.models.trees.binning import Bins
from joinfit.engine.models.trees.passes import Passes
from joinfit.planner.holdout.copies import MANY_VALUES

_SAMPLE_ROWS = 500_000  # in a larger join, only some of the labels are followed


def design_effects(passes: Passes, chunks: Sequence[Chunk], bins: Bins, few_levels: int) -> Floats:
    """Return D for each position in a histogram.

    It is measured for the categories with more than `few_levels` levels, and is 1 elsewhere.
    """
    effects = np.ones(bins.offsets[-1])
    categories = [i for i, levels in enumerate(bins.levels) if len(levels) > few_levels]
    copies = _count_copies(passes, chunks) if categories else {}
    if not copies:
        return effects

    sampled_rows, labels = _sample_labels(chunks, copies)
    for category in categories:
        feature = len(bins.edges) + category
        start, stop = bins.offsets[feature : feature + 2]
        codes = np.concatenate(list(_codes(sampled_rows, category)))
        effects[start:stop] = _by_bin(labels, bins.level_bins[category].take(codes), stop - start)
        passes.data.store.release()
        passes.check_cancelled()
    return effects


def _count_copies(passes: Passes, chunks: Sequence[Chunk]) -> dict[FeatureTable, Ints]:
    """Count the joined rows of each row that holds a label. Return nothing if none is repeated."""
    copies: dict[FeatureTable, Ints] = {}
    for chunk in chunks:
        if chunk.label_rows is not None:
            relation, rows = chunk.label_rows
            if relation not in copies:
                copies[relation] = np.zeros(relation.size, np.int64)
            np.add.at(copies[relation], rows, 1)
            passes.data.store.release()
    # A lookup table only spells out the label of the row that refers to it.
    is_lookup = sum(r.size for r in copies) <= max(MANY_VALUES, len(passes.data.classes))
    if is_lookup or all(counts.max() <= 1 for counts in copies.values()):
        return {}
    return copies


def _sample_labels(
    chunks: Sequence[Chunk], copies: Mapping[FeatureTable, Ints]
) -> tuple[dict[Chunk, Codes], Ints]:
    """Draw labels with all their copies. Return those rows, and a number for each one's label."""
    total = sum(chunk.rows.size for chunk in chunks)
    random = np.random.default_rng(0)
    drawn, first_numbers, next_number = {}, {}, 0
    for relation, counts in copies.items():
        # So common a row is a default, such as the one that an outer join pads with.
        is_default = counts > total / MANY_VALUES
        drawn[relation] = ~is_default & (random.random(relation.size) < _SAMPLE_ROWS / total)
        first_numbers[relation] = next_number
        next_number += relation.size

    sampled_rows, labels = {}, []
    for chunk in chunks:
        if chunk.label_rows is not None:
            relation, rows = chunk.label_rows
            sampled_rows[chunk] = np.flatnonzero(drawn[relation].take(rows)).astype(np.int32)
            labels.append(rows.take(sampled_rows[chunk]).astype(np.int64) + first_numbers[relation])
    return sampled_rows, np.concatenate(labels)


def _codes(rows: Mapping[Chunk, Codes], category: int) -> Iterator[Codes]:
    """Yield a category's codes in some rows of each chunk."""
    for chunk, chunk_rows in rows.items():
        for relation, reached in chunk.rows.reach(chunk_rows):
            if category in relation.categories:
                yield relation.codes[reached, relation.categories.index(category)]
                break


def _by_bin(labels: Ints, row_bins: NDArray[np.uint16], bin_count: int) -> Floats:
    """Return D for each bin. A bin that the sample missed gets the D of all the bins together."""
    pairs, copies = np.unique(labels * bin_count + row_bins, return_counts=True)
    squares = np.bincount(pairs % bin_count, copies**2, bin_count)
    rows = np.bincount(row_bins, minlength=bin_count)
    overall = squares.sum() / len(labels) if len(labels) else 1.0
    return np.where(rows > 0, squares / np.maximum(rows, 1), overall)

"""Replacing each feature's values by small integers, its bins, over which histograms are summed.

A number is cut at approximate quantiles of a sample of the join's rows, with further cuts around
values that stand apart. A category has a bin for each level. Every feature has one more bin, its
last, which holds NULL for a number and the rare levels for a category.

In this package features are numbered from 0, without the label: the numbers, then the categories.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.column_stats import is_constant
from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable
from joinfit.engine.models.trees._bins import bin_numbers, find_breaks, quantile_cuts, widen_ranges
from joinfit.engine.models.trees.passes import Passes
from joinfit.planner.features.roles import Feature

MAX_BINS = 2**16 - 1  # of one feature, not counting its last
MIN_LEVEL_ROWS = 3  # a level needs this many rows for a bin, if there are more levels than bins
_BINS_PER_BREAK = 8  # so gaps and jumps together take at most a quarter of the bins
_STRONGEST_BREAK = 1e30  # fits in single precision
# An edge lies just past midway between two values. A new value that is exactly midway, as integers
# often are, would otherwise change sides with the rounding of the column's units.
_EDGE_POSITION = 0.5 + 1 / 2053
_SAMPLE_ROWS, _SAMPLE_VALUES = 200_000, 20_000_000  # limits on the size of the sample
# Values are copied this many at a time, which keeps them in the cache.
_RANGE_BATCH_VALUES, _GATHER_BATCH_VALUES = 1 << 18, 1 << 16


@dataclass(frozen=True)
class Bins:
    """The bins of all features. `edges` and `levels` leave out each feature's last bin."""

    edges: list[Floats]  # for each number, the greatest value of each bin
    levels: list[Ints]  # for each category, the level of each bin
    level_bins: list[NDArray[np.uint16]]  # for each category, the bin of each level

    @cached_property
    def offsets(self) -> Codes:
        """Where each feature's bins start in a histogram, followed by the total number of bins."""
        sizes = [len(values) + 1 for values in (*self.edges, *self.levels)]
        return np.cumsum([0, *sizes], dtype=np.int32)

    @cached_property
    def all_edges(self) -> Floats:
        """The edges of all numbers, indexed by the position of their bin in a histogram."""
        return np.concatenate([[], *(np.append(edges, np.nan) for edges in self.edges)])

    @cached_property
    def all_levels(self) -> Codes:
        """The level at each position in a histogram, or -1 for a bin that is not one level's."""
        number_bins = np.full(self.offsets[len(self.edges)], -1)
        category_bins = [np.append(levels, -1) for levels in self.levels]
        return np.concatenate([number_bins, *category_bins], dtype=np.int32)

    @cached_property
    def categorical(self) -> NDArray[np.bool_]:
        """Whether each feature is a category."""
        return np.arange(len(self.offsets) - 1) >= len(self.edges)

    def features(self, relation: FeatureTable) -> list[int]:
        """Return the indices of the features that a relation itself holds."""
        numbers = [column - 1 for column in relation.number_columns]  # column 0 is the label
        return numbers + [len(self.edges) + category for category in relation.categories]

    def transform(self, relation: FeatureTable) -> NDArray[np.uint16]:
        """Return the bins of a relation's rows, with a column for each of its `features`."""
        binned = np.empty((relation.size, len(self.features(relation))), np.uint16)
        numbers = np.array(relation.number_columns, int) - 1
        starts, counts = self.offsets[numbers], np.diff(self.offsets)[numbers] - 1
        bin_numbers(relation.numbers, self.all_edges, starts, counts, binned)
        for i, category in enumerate(relation.categories):
            binned[:, len(numbers) + i] = self.level_bins[category][relation.codes[:, i]]
        return binned


def choose_bins(
    passes: Passes, chunks: Sequence[Chunk], row_counts: Mapping[Chunk, Codes], max_bins: int
) -> Bins:
    """Return bins that hold about equal numbers of the rows that these chunks stand for.

    Pass only training chunks, so that held-out rows do not shape the model. If `row_counts` is
    empty, each row stands for one.
    """
    references, level_counts = _count_references(passes, chunks, row_counts)
    sample = _sample_numbers(passes, chunks, row_counts, references)
    numbers = passes.data.features.numbers[1:]
    edges: dict[int, Floats] = {}

    def cut_number(thread: int, i: int) -> None:
        edges[i] = _choose_edges(sample[i], numbers[i], max_bins)

    passes.distribute(cut_number, range(len(sample)), passes.threads_for(chunks))
    levels, level_bins = [], []
    for counts in level_counts:
        kept = np.flatnonzero(counts)
        if len(kept) > max_bins:
            common = np.flatnonzero(counts >= MIN_LEVEL_ROWS)
            kept = np.sort(common[np.argsort(-counts[common], kind="stable")[:MAX_BINS]])
        bins = np.full(len(counts), len(kept), np.uint16)
        bins[kept] = np.arange(len(kept))
        levels.append(kept)
        level_bins.append(bins)
    return Bins([edges[i] for i in range(len(sample))], levels, level_bins)


def _count_references(
    passes: Passes, chunks: Sequence[Chunk], row_counts: Mapping[Chunk, Codes]
) -> tuple[dict[FeatureTable, Ints], list[Ints]]:
    """Count the chunks' rows that join each row of each dimension, and that have each level."""
    data = passes.data
    references = {relation: np.zeros(relation.size, np.int64) for relation in data.dimensions}
    level_counts = [np.zeros(len(levels), np.int64) for levels in data.levels]

    def push_down(relation: FeatureTable, counts: Ints | int) -> None:
        for child, rows in relation.links:
            np.add.at(references[child], rows, counts)
        for category, codes in zip(relation.categories, relation.codes.T, strict=True):
            np.add.at(level_counts[category], codes, counts)
        data.store.release()
        passes.check_cancelled()

    for chunk in chunks:
        push_down(chunk.rows, row_counts[chunk].astype(np.int64) if row_counts else 1)
    for relation in reversed(data.dimensions):  # parents before their children
        push_down(relation, references[relation])
    return references, level_counts


def _sample_numbers(
    passes: Passes,
    chunks: Sequence[Chunk],
    row_counts: Mapping[Chunk, Codes],
    references: dict[FeatureTable, Ints],
) -> Floats:
    """Return the numbers of a uniform sample of the chunks' rows, as (numbers, sampled rows + 2).

    The last two columns hold each number's least and greatest value, so that a flag that is seldom
    set still gets a bin. They are NaN if the sample has every row.
    """
    width = len(passes.data.features.numbers)
    rows = {
        chunk: int(row_counts[chunk].sum()) if row_counts else chunk.rows.size for chunk in chunks
    }
    max_values = min(_SAMPLE_VALUES, passes.working_bytes // 8)
    fraction = min(_SAMPLE_ROWS, max_values // width) / sum(rows.values())
    sizes = {chunk: min(rows[chunk], int(rows[chunk] * fraction) + 1) for chunk in chunks}
    starts = dict(zip(chunks, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    sample = np.empty((width, sum(sizes.values()) + 2))
    sample[:, -2:] = np.nan

    def draw(chunk: Chunk) -> None:
        start, size = starts[chunk], sizes[chunk]
        drawn = np.arange(size)
        if size < rows[chunk]:
            drawn = np.sort(np.random.default_rng(start).choice(rows[chunk], size, replace=False))
        if row_counts:  # find the row that stands for each of those drawn
            drawn = np.searchsorted(row_counts[chunk].cumsum(), drawn, "right")
        out = sample[:, start : start + size].T
        step = _GATHER_BATCH_VALUES // width + 1
        for first in range(0, size, step):
            batch = slice(first, first + step)
            chunk.rows.gather(drawn[batch].astype(np.int32), out[batch])

    passes.map(draw, chunks)
    if fraction < 1:
        ranges = passes.map(lambda chunk: _ranges(chunk.rows, None, width), chunks)
        ranges += [_ranges(relation, counts, width) for relation, counts in references.items()]
        extremes = np.vstack(ranges)
        sample[:, -2], sample[:, -1] = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
    return sample[1:]  # without the label


def _ranges(relation: FeatureTable, references: Ints | None, width: int) -> Floats:
    """Return each number's least and greatest value in the referenced rows, as (2, width).

    They are NaN for a number that the relation does not hold, or that is always NULL.
    """
    extremes = np.repeat([[np.inf], [-np.inf]], len(relation.number_columns), axis=1)
    step = _RANGE_BATCH_VALUES // width
    for start in range(0, relation.size, step):
        batch = slice(start, start + step)
        numbers = relation.numbers[batch]
        if references is not None:
            numbers = numbers[references[batch] > 0]
        widen_ranges(numbers, extremes[0], extremes[1])
    ranges = np.full((2, width), np.nan)
    ranges[:, relation.number_columns] = np.where(np.isinf(extremes), np.nan, extremes)
    return ranges


def _choose_edges(sample: Floats, feature: Feature, max_bins: int) -> Floats:
    """Return the greatest value of each of a number's bins. This sorts `sample` in place."""
    sample.sort()
    values = sample[: np.searchsorted(sample, np.nan)]
    last_edge = np.array([np.finfo(float).max])
    if not len(values):
        return last_edge
    # A quarter of the range stands in for the standard deviation, and needs no pass.
    low, high = values[0], values[-1]
    if is_constant([feature], low / 2 + high / 2, high / 4 - low / 4).all():
        return last_edge
    cuts = _choose_cuts(values, max_bins)
    below, above = values[cuts], values[cuts + 1]
    between = below * (1 - _EDGE_POSITION) + above * _EDGE_POSITION
    # Adjacent floats have nothing between them, so there the lower one is the edge.
    return np.append(np.where((below < between) & (between < above), between, below), last_edge)


def _choose_cuts(values: Floats, max_bins: int) -> Ints:
    """Return the positions in sorted values after which a new bin starts.

    Quantiles alone would put a rare sentinel, such as -99999, in one bin with its neighbours. So
    some cuts go to the two ends and to the strongest gaps and jumps, and the rest are quantiles.

    A *gap* is an unusually wide step between neighbouring values. A *jump* is where one value is
    several times as common as its neighbour.
    """
    if np.count_nonzero(values[1:] != values[:-1]) < max_bins:
        return quantile_cuts(values, max_bins)
    special: set[int] = set()
    if max_bins >= 4 * _BINS_PER_BREAK:  # a value like -99999 is usually at one end
        special.add(int(np.searchsorted(values, values[0], "right")) - 1)
        special.add(int(np.searchsorted(values, values[-1])) - 1)
    for breaks in find_breaks(values, max_bins):
        # Strengths are compared in single precision, so that a change of units breaks no tie.
        breaks.sort(key=lambda pair: -np.float32(min(pair[1], _STRONGEST_BREAK)))
        special.update(cut for cut, _ in breaks[: max_bins // _BINS_PER_BREAK])
    quantiles = quantile_cuts(values, max_bins - len(special))
    return np.union1d(quantiles, np.array(list(special), np.int64))

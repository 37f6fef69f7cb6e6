"""Features as small integers. Here they are numbered from 0: the numbers, then the categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.column_stats import is_constant
from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable
from joinfit.engine.models.trees._bins import bin_numbers, breaks, last_of_each_bin, widen_ranges
from joinfit.engine.models.trees.passes import Passes
from joinfit.planner.features.roles import Feature

MAX_BINS = 2**16 - 1  # of one feature, beside its last
MIN_LEVEL_ROWS = 3  # for a bin of its own, where there are more levels than bins
_BINS_PER_BREAK = 8  # so gaps and jumps together take about a quarter of the bins
# A threshold is just past midway. A new value that is exactly midway, as integers often are,
# would otherwise change sides with the rounding of the column's units.
_MIDDLE = 0.5 + 1 / 2053
_SAMPLE_ROWS, _SAMPLE_VALUES = 200_000, 20_000_000
_RANGE_VALUES = 1 << 18  # are copied at a time
_GATHERED_VALUES = 1 << 16  # at a time, which keeps them in the cache


@dataclass(frozen=True)
class Bins:
    """A feature's last bin is for NULL if it is a number, and for rare levels if a category."""

    edges: list[Floats]  # of each number: the greatest value in each of its other bins
    levels: list[Ints]  # of each category: the level in each of its other bins
    level_bins: list[NDArray[np.uint16]]  # the inverse

    @cached_property
    def offsets(self) -> Codes:
        """Of each feature's bins in a histogram, and then their end."""
        return np.cumsum(
            [0, *(len(own) + 1 for own in (*self.edges, *self.levels))], dtype=np.int32
        )

    @cached_property
    def all_edges(self) -> Floats:
        """At their bins' places in a histogram."""
        return np.concatenate([[], *(np.append(own, np.nan) for own in self.edges)])

    @cached_property
    def all_levels(self) -> Codes:
        """Likewise."""
        numbers = np.full(self.offsets[len(self.edges)], -1)
        return np.concatenate(
            [numbers, *(np.append(own, -1) for own in self.levels)], dtype=np.int32
        )

    @cached_property
    def categorical(self) -> NDArray[np.bool_]:
        return np.arange(len(self.offsets) - 1) >= len(self.edges)

    def features(self, relation: FeatureTable) -> list[int]:
        return [s - 1 for s in relation.number_columns] + [
            len(self.edges) + c for c in relation.categories
        ]

    def of(self, relation: FeatureTable) -> NDArray[np.uint16]:
        """The bins of a relation's rows: a column for each of its `features`."""
        found = np.empty((relation.size, len(self.features(relation))), np.uint16)
        numbers = np.array(relation.number_columns, int) - 1
        starts, counts = self.offsets[numbers], np.diff(self.offsets)[numbers] - 1
        bin_numbers(relation.numbers, self.all_edges, starts, counts, found)
        for i, category in enumerate(relation.categories):
            found[:, len(relation.number_columns) + i] = self.level_bins[category][
                relation.codes[:, i]
            ]
        return found


def choose_bins(
    passes: Passes, chunks: Sequence[Chunk], row_counts: Mapping[Chunk, Codes], most: int
) -> Bins:
    """Return bins that hold about equal numbers of the rows that these chunks stand for.

    Held-out rows must have no say. A chunk that is not in `row_counts` stands for itself.
    """
    uses, by_level = _counts(passes, chunks, row_counts)
    sample, edges = _sample(passes, chunks, row_counts, uses), {}
    numbers = passes.blocks.features.numbers[1:]
    passes.share(
        lambda _, i: edges.update({i: _edges(sample[i], numbers[i], most)}),
        range(len(sample)),
        passes.threads_for(chunks),
    )
    levels, level_bins = [], []
    for counts in by_level:
        kept = np.flatnonzero(counts)
        if len(kept) > most:
            common = np.flatnonzero(counts >= MIN_LEVEL_ROWS)
            kept = np.sort(common[np.argsort(-counts[common], kind="stable")[:MAX_BINS]])
        bins = np.full(len(counts), len(kept), np.uint16)
        bins[kept] = np.arange(len(kept))
        levels.append(kept)
        level_bins.append(bins)
    return Bins([edges[i] for i in range(len(sample))], levels, level_bins)


def _counts(
    passes: Passes, chunks: Sequence[Chunk], row_counts: Mapping[Chunk, Codes]
) -> tuple[dict[FeatureTable, Ints], list[Ints]]:
    """How many of the chunks' rows have each row of each dimension, and each level."""
    blocks = passes.blocks
    uses = {relation: np.zeros(relation.size, np.int64) for relation in blocks.dimensions}
    by_level = [np.zeros(len(levels), np.int64) for levels in blocks.levels]

    def hand_down(relation: FeatureTable, counts: Ints | int) -> None:
        for below, rows in relation.links:
            np.add.at(uses[below], rows, counts)
        for category, codes in zip(relation.categories, relation.codes.T, strict=True):
            np.add.at(by_level[category], codes, counts)
        blocks.store.release()
        passes.check_cancelled()

    for chunk in chunks:
        hand_down(chunk.rows, row_counts[chunk].astype(np.int64) if row_counts else 1)
    for relation in reversed(blocks.dimensions):  # each before those below it
        hand_down(relation, uses[relation])
    return uses, by_level


def _sample(
    passes: Passes,
    chunks: Sequence[Chunk],
    row_counts: Mapping[Chunk, Codes],
    uses: dict[FeatureTable, Ints],
) -> Floats:
    """A row for each number: its values in some of the chunks' rows."""
    width = len(passes.blocks.features.numbers)
    rows = {c: int(row_counts[c].sum()) if row_counts else c.rows.size for c in chunks}
    values = min(_SAMPLE_VALUES, passes.working_bytes // 8)
    share = min(_SAMPLE_ROWS, values // width) / sum(rows.values())
    sizes = [min(rows[chunk], int(rows[chunk] * share) + 1) for chunk in chunks]
    starts = dict(zip(chunks, np.cumsum([0, *sizes]).tolist(), strict=False))
    wanted = dict(zip(chunks, sizes, strict=True))
    sample = np.empty((width, sum(sizes) + 2))
    sample[:, -2:] = np.nan

    def draw(chunk: Chunk) -> None:
        start, size = starts[chunk], wanted[chunk]
        drawn = np.arange(size)
        if size < rows[chunk]:
            drawn = np.sort(np.random.default_rng(start).choice(rows[chunk], size, False))
        if row_counts:
            drawn = np.searchsorted(row_counts[chunk].cumsum(), drawn, "right")
        step = _GATHERED_VALUES // width + 1
        for at in range(0, size, step):
            some = drawn[at : at + step].astype(np.int32)
            chunk.rows.gather(some, sample[:, start + at :][:, : len(some)].T)

    passes.map(draw, chunks)
    if share < 1:  # a flag that is seldom set must still have a bin
        ranges = passes.map(lambda chunk: _ranges(chunk.rows, None, width), chunks)
        ends = np.vstack([*ranges, *(_ranges(each, uses[each], width) for each in uses)])
        sample[:, -2], sample[:, -1] = np.fmin.reduce(ends), np.fmax.reduce(ends)
    return sample[1:]


def _ranges(relation: FeatureTable, uses: Ints | None, slots: int) -> Floats:
    """The least and the greatest value in each slot of its used rows: NaN where it has none."""
    own = np.repeat([[np.inf], [-np.inf]], len(relation.number_columns), axis=1)
    step = _RANGE_VALUES // slots
    for start in range(0, relation.size, step):
        run = slice(start, start + step)
        numbers = relation.numbers[run]
        widen_ranges(numbers if uses is None else numbers[uses[run] > 0], *own)
    found = np.full((2, slots), np.nan)
    found[:, relation.number_columns] = np.where(np.isinf(own), np.nan, own)
    return found


def _edges(sample: Floats, feature: Feature, most: int) -> Floats:
    """Return the greatest value of each of at most `most` bins. This sorts `sample`."""
    sample.sort()
    values = sample[: np.searchsorted(sample, np.nan)]
    top = np.array([np.finfo(float).max])
    if not len(values):
        return top
    # A quarter of the range stands in for the deviation, and needs no pass.
    low, high = values[0], values[-1]
    if is_constant([feature], low / 2 + high / 2, high / 4 - low / 4).all():
        return top
    lasts = _cuts(values, most)
    below, above = values[lasts], values[lasts + 1]
    middle = below * (1 - _MIDDLE) + above * _MIDDLE
    return np.append(np.where((below < middle) & (middle < above), middle, below), top)


def _cuts(values: Floats, most: int) -> Ints:
    """Return the last place of each bin of sorted values, but for the last bin.

    Equal shares alone would put a rare code, such as -99999, in one bin with its neighbours. So
    some cuts go to the two ends and to the strongest gaps and jumps, and the rest make shares.
    """
    if np.count_nonzero(values[1:] != values[:-1]) < most:
        return last_of_each_bin(values, most)
    chosen: set[int] = set()
    if most >= 4 * _BINS_PER_BREAK:  # codes are usually the least or the greatest value
        chosen.add(int(np.searchsorted(values, values[0], "right")) - 1)
        chosen.add(int(np.searchsorted(values, values[-1])) - 1)
    for found in breaks(values, most):
        # In single precision, so that a change of units breaks no tie.
        found.sort(key=lambda pair: -np.float32(min(pair[1], 1e30)))
        chosen.update(place for place, _ in found[: most // _BINS_PER_BREAK])
    shares = last_of_each_bin(values, most - len(chosen))
    return np.union1d(shares, np.array(list(chosen), np.int64))

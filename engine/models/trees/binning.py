"""Features as small integers. Here they are numbered from 0: the numbers, then the categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.models.trees._bins import bin_numbers, last_of_each_bin, widen_ranges
from joinfit.engine.models.trees.passes import Passes
from joinfit.engine.normalised.relation import Chunk, Codes, Relation

MAX_BINS = 2**16 - 1  # of one feature, beside its last
MIN_LEVEL_ROWS = 10
_SAMPLE_ROWS, _SAMPLE_VALUES = 200_000, 20_000_000
_RANGE_ROWS = 1 << 16  # are copied at a time
_GATHERED_ROWS = 2048  # at a time, which keeps them in the cache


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

    def features(self, relation: Relation) -> list[int]:
        return [s - 1 for s in relation.slots] + [len(self.edges) + c for c in relation.categories]

    def of(self, relation: Relation) -> NDArray[np.uint16]:
        """The bins of a relation's rows: a column for each of its `features`."""
        found = np.empty((relation.size, len(self.features(relation))), np.uint16)
        numbers = np.array(relation.slots, int) - 1
        starts, counts = self.offsets[numbers], np.diff(self.offsets)[numbers] - 1
        bin_numbers(relation.numbers, self.all_edges, starts, counts, found)
        for i, category in enumerate(relation.categories):
            found[:, len(relation.slots) + i] = self.level_bins[category][relation.codes[:, i]]
        return found


def choose_bins(passes: Passes, chunks: Sequence[Chunk], most: int) -> Bins:
    """Bins that hold about equal numbers of these rows. Held-out rows must have no say."""
    uses, by_level = _counts(passes, chunks)
    sample, edges = _sample(passes, chunks, uses), {}
    passes.share(
        lambda _, i: edges.update({i: _edges(sample[i], most)}),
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


def _counts(passes: Passes, chunks: Sequence[Chunk]) -> tuple[dict[Relation, Ints], list[Ints]]:
    """How many of the chunks' rows have each row of each dimension, and each level."""
    blocks = passes.blocks
    uses = {relation: np.zeros(relation.size, np.int64) for relation in blocks.dimensions}
    by_level = [np.zeros(len(levels), np.int64) for levels in blocks.levels]

    def hand_down(relation: Relation, counts: Ints | int) -> None:
        for below, rows in relation.links:
            np.add.at(uses[below], rows, counts)
        for category, codes in zip(relation.categories, relation.codes.T, strict=True):
            np.add.at(by_level[category], codes, counts)
        blocks.store.release()
        passes.pulse()

    for chunk in chunks:
        hand_down(chunk.rows, 1)
    for relation in reversed(blocks.dimensions):  # each before those below it
        hand_down(relation, uses[relation])
    return uses, by_level


def _sample(passes: Passes, chunks: Sequence[Chunk], uses: dict[Relation, Ints]) -> Floats:
    """A row for each number: its values in some of the chunks' rows."""
    width, rows = len(passes.blocks.features.numbers), sum(chunk.rows.size for chunk in chunks)
    share = min(_SAMPLE_ROWS, _SAMPLE_VALUES // width) / rows
    sizes = [min(chunk.rows.size, int(chunk.rows.size * share) + 1) for chunk in chunks]
    starts = dict(zip(chunks, np.cumsum([0, *sizes]).tolist(), strict=False))
    wanted = dict(zip(chunks, sizes, strict=True))
    sample = np.empty((width, sum(sizes) + 2))
    sample[:, -2:] = np.nan

    def draw(chunk: Chunk) -> None:
        start, size = starts[chunk], wanted[chunk]
        drawn = np.arange(size)
        if size < chunk.rows.size:
            drawn = np.sort(np.random.default_rng(start).choice(chunk.rows.size, size, False))
        for at in range(0, size, _GATHERED_ROWS):
            some = drawn[at : at + _GATHERED_ROWS].astype(np.int32)
            chunk.rows.gather(some, sample[:, start + at :][:, : len(some)].T)

    passes.map(draw, chunks)
    if share < 1:  # a flag that is seldom set must still have a bin
        ranges = passes.map(lambda chunk: _ranges(chunk.rows, None, width), chunks)
        ends = np.vstack([*ranges, *(_ranges(each, uses[each], width) for each in uses)])
        sample[:, -2], sample[:, -1] = np.fmin.reduce(ends), np.fmax.reduce(ends)
    return sample[1:]


def _ranges(relation: Relation, uses: Ints | None, slots: int) -> Floats:
    """The least and the greatest value in each slot of its used rows: NaN where it has none."""
    own = np.repeat([[np.inf], [-np.inf]], len(relation.slots), axis=1)
    for start in range(0, relation.size, _RANGE_ROWS):
        run = slice(start, start + _RANGE_ROWS)
        numbers = relation.numbers[run]
        widen_ranges(numbers if uses is None else numbers[uses[run] > 0], *own)
    found = np.full((2, slots), np.nan)
    found[:, relation.slots] = np.where(np.isinf(own), np.nan, own)
    return found


def _edges(sample: Floats, most: int) -> Floats:
    """This sorts `sample`."""
    sample.sort()
    values = sample[: np.searchsorted(sample, np.nan)]
    lasts = last_of_each_bin(values, most)
    below, above = values[lasts], values[lasts + 1]
    middle = below / 2 + above / 2
    return np.append(np.where(middle < above, middle, below), np.finfo(float).max)

"""Binned relations as the kernels read them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.trees._rows import Binned
from joinfit.engine.models.trees.binning import Bins

_LINK_COST = 5  # of following a link, in additions to a histogram
_ROWS_PER_KEY = 80  # with fewer, the nodes of a tree's lower levels meet each key about once
_CACHED_KEYS = 4096
_FIRST_ROWS, _PROBED_ROWS = 1000, 2000
_TRANSPOSED_ROWS = 1024  # at a time, which keeps them in the cache


class Subtree(NamedTuple):
    binned: Binned
    features: list[int]  # its own, and all those below it


class _Columns(NamedTuple):
    bins: NDArray[np.uint16]
    features: NDArray[np.int64]
    links: list[tuple[Subtree, Codes]]


class Layout:
    """A narrow dimension is dissolved: its parent takes its bins, which is cheaper than a link."""

    def __init__(self, bins: Bins, blocks: JoinRows) -> None:
        self._bins, self._store = bins, blocks.store
        self.runs = _runs_of_keys(blocks.chunks)
        self.dimensions: dict[FeatureTable, Subtree] = {}  # those that are not dissolved
        self._dissolving = _to_dissolve(blocks, self.runs)
        self._dissolved: dict[FeatureTable, _Columns] = {}

    def add_dimension(self, relation: FeatureTable) -> None:
        """Children come first."""
        if relation in self._dissolving:
            self._dissolved[relation] = self._columns(relation)
        else:
            self.dimensions[relation] = self._table(*self._columns(relation), len(self.dimensions))

    def root(self, relation: FeatureTable) -> Binned:
        return self._table(*self._columns(relation), -1).binned

    def _columns(self, relation: FeatureTable) -> _Columns:
        bins, features, links = [self._bins.of(relation)], self._bins.features(relation), []
        for below, rows in relation.links:
            if below in self.dimensions:
                links.append((self.dimensions[below], rows))
                continue
            own = self._dissolved[below]
            bins.append(own.bins.take(rows, axis=0))
            features += own.features.tolist()
            links += [(each, self._store.keep(further.take(rows))) for each, further in own.links]
        joined = np.hstack(bins) if len(bins) > 1 else bins[0]
        return _Columns(joined, np.array(features, int), links)

    def _table(
        self,
        bins: NDArray[np.uint16],
        features: NDArray[np.int64],
        links: list[tuple[Subtree, Codes]],
        number: int,
    ) -> Subtree:
        # A table that was stored joined still has its dimensions, as columns that seldom change
        # from one row to the next. They become a relation again, with a row for each run.
        if (steady := _steady_columns(bins)).any():
            starts = np.append(True, (bins[1:, steady] != bins[:-1, steady]).any(axis=1))
            if not starts.all():
                runs = self._table(bins[starts][:, steady], features[steady], [], -1)
                rows = np.cumsum(starts, dtype=np.int32) - 1
                links = [*links, (runs, self._store.keep(rows))]
                bins, features = bins[:, ~steady], features[~steady]

        by_row = self._store.keep(bins)
        by_column = self._store.zeros(bins.shape[::-1], np.uint16)
        for start in range(0, len(bins) if len(features) else 0, _TRANSPOSED_ROWS):
            some = slice(start, start + _TRANSPOSED_ROWS)
            by_column[:, some] = by_row[some].T
        places = np.zeros(len(self._bins.categorical), np.int32)
        places[features] = np.arange(len(features))
        for i, (below, _) in enumerate(links):
            places[below.features] = ~i
        linked = [(below.binned, rows) for below, rows in links]
        return Subtree(
            Binned(by_row, by_column, self._bins.offsets[features], places, linked, number),
            [*features.tolist(), *(feature for below, _ in links for feature in below.features)],
        )


def _runs_of_keys(chunks: Sequence[Chunk]) -> Counter[FeatureTable]:
    """For each dimension, about how often a row reaches another of its rows than the last did."""
    runs: Counter[FeatureTable] = Counter()
    for chunk in chunks:
        probed = np.arange(min(chunk.rows.size, _FIRST_ROWS), dtype=np.int32)
        for relation, reached in chunk.rows.reach(probed):
            assert reached is not None
            changes = int(np.count_nonzero(np.diff(reached)))
            runs[relation] += 1 + changes * chunk.rows.size // len(probed)
    return runs


def _to_dissolve(blocks: JoinRows, runs: Counter[FeatureTable]) -> set[FeatureTable]:
    rows, dissolved = sum(chunk.rows.size for chunk in blocks.chunks), set()
    below_kept: set[FeatureTable] = set()
    for relation in reversed(blocks.dimensions):  # each before those below it
        width = len(relation.number_columns) + len(relation.categories)
        if relation in below_kept:
            widest = _LINK_COST - 1
        elif 2 * runs[relation] < rows:  # its rows are read once for each run
            widest = -1
        elif relation.size * _ROWS_PER_KEY > rows:
            widest = _LINK_COST - 1
        else:  # its keys get cells, so that all its subtree costs one addition
            widest = 2 if relation.size > _CACHED_KEYS or not relation.links else -1
        if width <= widest and len(relation.links) <= 1:
            dissolved.add(relation)
        if relation in below_kept or relation not in dissolved:
            below_kept.update(link.relation for link in relation.links)
    return dissolved


def _steady_columns(bins: NDArray[np.uint16]) -> NDArray[np.bool_]:
    """Those that save the most additions if they are summed once for each run of equal rows."""
    steady = np.zeros(bins.shape[1], bool)
    if len(bins) > 1 and len(steady) > _LINK_COST:
        probed = np.random.default_rng(0).integers(1, len(bins), _PROBED_ROWS)
        changes = bins[probed] != bins[probed - 1]
        order = np.argsort(changes.sum(axis=0), kind="stable")
        breaks = np.logical_or.accumulate(changes[:, order], axis=1).mean(axis=0)
        # Splits on the other columns cut the runs, so they are taken to be half as long.
        savings = np.arange(1, len(order) + 1) * (1 - 2 * breaks)
        if savings.max() > _LINK_COST:
            steady[order[: savings.argmax() + 1]] = True
    return steady

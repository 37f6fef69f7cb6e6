"""Arranging a join's bins into the relations for which histograms are cheapest to sum.

That arrangement need not be the query's. A narrow dimension is inlined: its bins are copied into
its parent, because adding to a few histograms costs less than following a link. In the other
direction, columns that seldom change from one row to the next, as in a table that was stored
already joined, are factored out into a relation of their own. Neither changes any result.

A *link* gives each row of a parent its row in a dimension. The *message* to a dimension sums the
parent's gradients for each of the dimension's rows, as `_histograms.pyx` describes. A *run* is a
stretch of consecutive rows that have the same values, or that link to the same row.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.trees._partition import BinnedRelation
from joinfit.engine.models.trees.binning import Bins

_LINK_COST = 5  # following a link costs about as much as this many additions to a histogram
_MESSAGE_COST = 2  # adding to a dense message costs about as much as this many
_ROWS_PER_KEY = 80  # with fewer, a node deep in a tree meets each key about once
_CACHED_KEYS = 4096  # a dense message with up to this many keys stays in the cache
_ROWS_PROBED_FOR_KEYS, _ROWS_PROBED_FOR_COLUMNS = 1000, 2000
_TRANSPOSE_BATCH_ROWS = 1024  # few enough to stay in the cache
_NOT_SHARED = -1  # the dimension index of a relation that is not one of the shared dimensions


class BinnedSubtree(NamedTuple):
    """A binned relation, and the features that it and the relations below it hold."""

    relation: BinnedRelation
    features: list[int]


class _BinnedColumns(NamedTuple):
    bins: NDArray[np.uint16]  # (rows, features)
    features: NDArray[np.int64]
    links: list[tuple[BinnedSubtree, Codes]]


class BinnedJoin:
    """The binned dimensions of a join, which the binned roots of all its chunks link to."""

    def __init__(self, bins: Bins, data: JoinRows) -> None:
        self._bins, self._store = bins, data.store
        self.key_runs = _estimate_key_runs(data.chunks)
        self.dimensions: dict[FeatureTable, BinnedSubtree] = {}  # those that are not inlined
        self._to_inline = _dimensions_to_inline(data, self.key_runs)
        self._inlined: dict[FeatureTable, _BinnedColumns] = {}

    def add_dimension(self, relation: FeatureTable) -> None:
        """Bin a dimension. Those below it must have been added first."""
        columns = self._bin_columns(relation)
        if relation in self._to_inline:
            self._inlined[relation] = columns
        else:
            self.dimensions[relation] = self._build(columns, len(self.dimensions))

    def bin_root(self, chunk: Chunk) -> BinnedRelation:
        """Bin a chunk's rows, and link them to the dimensions."""
        return self._build(self._bin_columns(chunk.rows), _NOT_SHARED).relation

    def _bin_columns(self, relation: FeatureTable) -> _BinnedColumns:
        """Bin a relation, and give it the columns and the links of its inlined children."""
        bins, features, links = [self._bins.transform(relation)], self._bins.features(relation), []
        for child, rows in relation.links:
            if child in self.dimensions:
                links.append((self.dimensions[child], rows))
                continue
            inlined = self._inlined[child]
            bins.append(inlined.bins.take(rows, axis=0))
            features += inlined.features.tolist()
            for grandchild, grandchild_rows in inlined.links:
                links.append((grandchild, self._store.keep(grandchild_rows.take(rows))))
        joined = np.hstack(bins) if len(bins) > 1 else bins[0]
        return _BinnedColumns(joined, np.array(features, int), links)

    def _factor_out_runs(self, columns: _BinnedColumns) -> _BinnedColumns:
        """Move the columns that seldom change to a new relation, with one row for each run."""
        bins, features, links = columns
        steady = _steady_columns(bins)
        if not steady.any():
            return columns
        starts_run = np.append(True, (bins[1:, steady] != bins[:-1, steady]).any(axis=1))
        if starts_run.all():
            return columns
        runs = _BinnedColumns(bins[starts_run][:, steady], features[steady], [])
        child = self._build(runs, _NOT_SHARED)
        rows = self._store.keep(np.cumsum(starts_run, dtype=np.int32) - 1)
        return _BinnedColumns(bins[:, ~steady], features[~steady], [*links, (child, rows)])

    def _build(self, columns: _BinnedColumns, dimension: int) -> BinnedSubtree:
        bins, features, links = self._factor_out_runs(columns)
        by_row = self._store.keep(bins)
        by_column = self._store.zeros(bins.shape[::-1], np.uint16)
        if len(features):
            for start in range(0, len(bins), _TRANSPOSE_BATCH_ROWS):
                batch = slice(start, start + _TRANSPOSE_BATCH_ROWS)
                by_column[:, batch] = by_row[batch].T

        # A feature's location is its column here, or ~i if link i leads to it.
        locations = np.zeros(len(self._bins.categorical), np.int32)
        locations[features] = np.arange(len(features))
        all_features = features.tolist()
        for i, (child, _) in enumerate(links):
            locations[child.features] = ~i
            all_features += child.features
        offsets = self._bins.offsets[features]
        children = [(child.relation, rows) for child, rows in links]
        relation = BinnedRelation(by_row, by_column, offsets, locations, children, dimension)
        return BinnedSubtree(relation, all_features)


def _estimate_key_runs(chunks: Sequence[Chunk]) -> Counter[FeatureTable]:
    """Estimate, for each dimension, how many runs of the join's rows link to one row of it."""
    runs: Counter[FeatureTable] = Counter()
    for chunk in chunks:
        probed = np.arange(min(chunk.rows.size, _ROWS_PROBED_FOR_KEYS), dtype=np.int32)
        for relation, reached in chunk.rows.reach(probed):
            assert reached is not None
            changes = int(np.count_nonzero(np.diff(reached)))
            runs[relation] += 1 + changes * chunk.rows.size // len(probed)
    return runs


def _dimensions_to_inline(data: JoinRows, key_runs: Counter[FeatureTable]) -> set[FeatureTable]:
    """Choose the dimensions whose columns cost less in their parent than a link to them does."""
    rows = sum(chunk.rows.size for chunk in data.chunks)
    inlined: set[FeatureTable] = set()
    below_a_link: set[FeatureTable] = set()
    for relation in reversed(data.dimensions):  # parents before their children
        width = len(relation.number_columns) + len(relation.categories)
        if relation in below_a_link:
            is_cheaper = width < _LINK_COST
        elif 2 * key_runs[relation] < rows:  # it is visited only once for each run
            is_cheaper = False
        elif relation.size * _ROWS_PER_KEY > rows:  # a message would gather next to nothing
            is_cheaper = width < _LINK_COST
        elif relation.size <= _CACHED_KEYS and relation.links:
            is_cheaper = False  # one quick addition to its message serves its whole subtree
        else:
            is_cheaper = width <= _MESSAGE_COST
        if is_cheaper and len(relation.links) <= 1:
            inlined.add(relation)
        if relation in below_a_link or relation not in inlined:
            below_a_link.update(link.relation for link in relation.links)
    return inlined


def _steady_columns(bins: NDArray[np.uint16]) -> NDArray[np.bool_]:
    """Mark the columns that save the most additions if they are summed once for each run."""
    steady = np.zeros(bins.shape[1], bool)
    if len(bins) > 1 and len(steady) > _LINK_COST:
        probed = np.random.default_rng(0).integers(1, len(bins), _ROWS_PROBED_FOR_COLUMNS)
        changes = bins[probed] != bins[probed - 1]
        order = np.argsort(changes.sum(axis=0), kind="stable")
        # Entry k is the share of rows that start a run of the k + 1 steadiest columns.
        run_starts = np.logical_or.accumulate(changes[:, order], axis=1).mean(axis=0)
        # Splits on the other columns cut the runs, so they are taken to be half as long.
        savings = np.arange(1, len(order) + 1) * (1 - 2 * run_starts)
        if savings.max() > _LINK_COST:
            steady[order[: savings.argmax() + 1]] = True
    return steady

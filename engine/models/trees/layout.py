"""Binned relations as the kernels read them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.models.trees._rows import Binned
from joinfit.engine.models.trees.binning import Bins
from joinfit.engine.normalised.relation import Codes, Relation
from joinfit.engine.normalised.store import Store

_LINK_COST = 5  # of following a link, in additions to a histogram
_PROBED_ROWS = 2000
_TRANSPOSED_ROWS = 1024  # at a time, which keeps them in the cache


class Subtree(NamedTuple):
    binned: Binned
    features: list[int]  # its own, and all those below it


class Layout:
    def __init__(self, bins: Bins, store: Store) -> None:
        self._bins, self._store = bins, store
        self.dimensions: dict[Relation, Subtree] = {}

    def add_dimension(self, relation: Relation) -> None:
        """Children come first."""
        self.dimensions[relation] = self._relation(relation, len(self.dimensions))

    def root(self, relation: Relation) -> Binned:
        return self._relation(relation, -1).binned

    def _relation(self, relation: Relation, number: int) -> Subtree:
        links = [(self.dimensions[below], rows) for below, rows in relation.links]
        features = np.array(self._bins.features(relation), int)
        return self._table(self._bins.of(relation), features, links, number)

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

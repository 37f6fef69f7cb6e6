"""Read a root relation that is in a temporary file, without making all of it resident.

A random row of a mapped file brings its neighbours into memory too, so drawing rows one batch at
a time would soon map the whole file. Instead many batches are drawn ahead, and their rows are
copied out in one sweep, a window at a time.

The *root* is the relation at the top of the join's tree, and a *window* is a range of its rows. A
*draw* gives, for some joined rows, their row numbers in the relations.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from joinfit.engine.join.rows.enumeration import RowChoices
from joinfit.engine.join.rows.factor import Factor, concatenate_roots
from joinfit.engine.join.rows.store import ArrayStore


def row_bytes(root: Factor) -> int:
    """Return the most bytes that one row takes, with its label, weight, entry and links."""
    eight_byte_values = len(root.rows.number_columns) + 3
    return 8 * eight_byte_values + 4 * (len(root.rows.categories) + len(root.children))


@dataclass(frozen=True)
class SpilledRootReader:
    """Copies rows out of roots whose arrays are in a store's file."""

    store: ArrayStore
    window_rows: int  # how many rows may be in memory at once

    def windows(self, root: Factor) -> Iterator[Factor]:
        """Yield copies of all the root's rows, in order."""
        for start in range(0, root.rows.size, self.window_rows):
            window = root.take(np.arange(start, min(start + self.window_rows, root.rows.size)))
            self.store.release()
            yield window

    def gather(self, root: Factor, draws: list[RowChoices]) -> tuple[Factor, list[RowChoices]]:
        """Return a root of just the drawn rows, and the same draws from that root."""
        rows = np.concatenate([draw[root] for draw in draws])
        order = np.argsort(rows)
        cuts = np.flatnonzero(np.diff(rows[order] // self.window_rows)) + 1
        parts = []
        for within in np.split(rows[order].astype(np.int64), cuts):
            parts.append(root.take(within))
            self.store.release()
        drawn = concatenate_roots(parts, ArrayStore(sys.maxsize)) if len(parts) > 1 else parts[0]
        new_rows = np.empty(len(rows), np.int32)
        new_rows[order] = np.arange(len(rows))
        ends = np.cumsum([len(draw[root]) for draw in draws])
        return drawn, [
            {drawn: root_rows}
            | {factor: picks for factor, picks in draw.items() if factor is not root}
            for draw, root_rows in zip(draws, np.split(new_rows, ends[:-1]), strict=True)
        ]

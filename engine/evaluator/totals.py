"""The sums of products of features, gathered piece by piece into a sparse matrix for each cell."""

import threading
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.evaluator.blocks import Block, Floats, Ints
from joinfit.engine.evaluator.crossing import Matrix
from joinfit.errors import LimitError

BYTES_PER_ENTRY = 100  # in these pieces, and in the matrices that a model then makes of them
_PENDING = 1 << 20

Entries = tuple[Ints, Ints, Floats]


class Totals:
    """Holds U, of which the sums are U + Uᵀ. Any thread may add to it."""

    def __init__(self, memory_limit: int) -> None:
        self._most = memory_limit // BYTES_PER_ENTRY
        self._pieces: dict[tuple[int, int, int], list[Entries]] = defaultdict(list)
        self._held = self._merged = 0
        self._lock = threading.Lock()

    @property
    def cells(self) -> set[int]:
        return {cell for cell, _, _ in self._pieces}

    def add_product(self, cell: int, u: Block, v: Block, product: Matrix) -> None:
        if isinstance(product, np.ndarray):
            rows, columns = np.nonzero(product)
            values = product[rows, columns]
        else:
            rows, columns = (each.astype(np.int64) for each in product.coords)
            values = product.data
        share = 0.5 if u is v else 1.0
        self.add(cell, u.space, v.space, (u.positions[rows], v.positions[columns], values * share))

    def add(self, cell: int, row_space: int, column_space: int, entries: Entries) -> None:
        with self._lock:
            self._pieces[cell, row_space, column_space].append(entries)
            self._held += len(entries[2])
            if self._held > min(2 * self._merged + _PENDING, self._merged + self._most // 2):
                self._merge()

    def matrix(self, cell: int, offsets: Mapping[int, int], size: int) -> csr_array:
        """A cell's sums, with each space's positions counted from its offset."""
        pieces = [
            (rows + offsets[row_space], columns + offsets[column_space], values)
            for (own, row_space, column_space), entries in self._pieces.items()
            if own == cell
            for rows, columns, values in entries
        ]
        rows, columns, values = map(np.concatenate, zip(*pieces, strict=True))
        half = csr_array((values, (rows, columns)), shape=(size, size))
        return csr_array(half + half.T)

    def _merge(self) -> None:
        for pieces in self._pieces.values():
            rows, columns, values = map(np.concatenate, zip(*pieces, strict=True))
            if len(pieces) > 1 and len(values):
                merged = csr_array((values, (rows, columns))).tocoo()
                pieces[:] = [
                    (merged.row.astype(np.int64), merged.col.astype(np.int64), merged.data)
                ]
        self._held = self._merged = sum(len(p[2]) for each in self._pieces.values() for p in each)
        if self._held > self._most:
            raise too_large(self._held)


def too_large(entries: float, detail: str = "") -> LimitError:
    return LimitError(
        f"the aggregates need about {entries * BYTES_PER_ENTRY / 2**20:,.0f} MB, which is over"
        f" memory_limit{detail}: raise it, or leave out categories with many levels"
    )

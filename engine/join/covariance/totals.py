"""The sums of products of features, gathered piece by piece for each cell."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import count_entries, nonzero_entries, place_entries
from joinfit.engine.join.covariance.crossing import Matrix
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.feature_blocks import CONSTANT, NUMBERS, FeatureBlock
from joinfit.errors import LimitError
from joinfit.memory import current_budget
from joinfit.planner.holdout.split import UNLABELLED

BYTES_PER_ENTRY = 100  # in these pieces, and in the matrices that a model then makes of them
_PENDING = 1 << 23  # entries that may wait to be merged

Places = NDArray[np.int32]
Entries = tuple[Places, Places, Floats]


class Totals:
    """Holds U, of which the sums are U + Uᵀ. Any thread may add to it."""

    def __init__(self, memory_limit: int) -> None:
        self._most = memory_limit // BYTES_PER_ENTRY
        self._budget = current_budget()  # which the threads that add cannot look up
        self._pieces: dict[tuple[int, int, int], list[Entries]] = defaultdict(list)
        self._held = self._merged = 0
        self._lock = threading.Lock()

    @property
    def cells(self) -> list[int]:
        """Those of labelled rows."""
        return sorted({cell for cell, _, _ in self._pieces} - {UNLABELLED})

    def first_moment(self, cell: int, position: int) -> float:
        """The sum of one of the numbers."""
        return float(
            sum(
                values[(first == CONSTANT) & (second == position)].sum()
                for rows, columns, values in self._pieces.get((cell, NUMBERS, NUMBERS), [])
                for first, second in ((rows, columns), (columns, rows))
            )
        )

    def levels_of(self, category: int) -> Iterator[Places]:
        """The levels that labelled rows have, some of them many times."""
        for cell in self.cells:
            for rows, _, values in self._pieces.get((cell, category, category), []):
                yield rows[values > 0]

    def add_product(self, cell: int, u: FeatureBlock, v: FeatureBlock, product: Matrix) -> None:
        of_rows, of_columns = (np.ascontiguousarray(own.positions, np.int64) for own in (u, v))
        if isinstance(product, np.ndarray):
            first, second, values = nonzero_entries(np.asarray(product, float), of_rows, of_columns)
        else:
            first = of_rows.astype(np.int32)[product.row]
            second = of_columns.astype(np.int32)[product.col]
            values = np.ascontiguousarray(product.data, float)
        if u.space < v.space:
            self._add((cell, v.space, u.space), (second, first, values))
        else:
            self._add((cell, u.space, v.space), (first, second, values / 2 if u is v else values))

    def add_number(self, cell: int, row: int, column: int, value: float) -> None:
        """One sum of the product of two numbers."""
        half = value / 2 if row == column else value
        entry = (np.array([row], np.int32), np.array([column], np.int32), np.full(1, half, float))
        self._add((cell, NUMBERS, NUMBERS), entry)

    def sigma(self, cell: int, head: int, places: Mapping[int, Ints], size: int) -> Sigma:
        """Take out a cell's sums. `places` gives each category's levels theirs, among `size`."""
        short = {category: own.astype(np.int32) for category, own in places.items()}
        short[NUMBERS] = np.arange(head, dtype=np.int32)
        # By how many of the two sides are levels.
        kinds: list[list[tuple[Places, Places, Entries]]] = [[], [], []]
        for key in [key for key in self._pieces if key[0] == cell]:
            _, first, second = key
            own = kinds[(first != NUMBERS) + (second != NUMBERS)]
            own += [(short[first], short[second], piece) for piece in self._pieces.pop(key)]
        numbers, cross, levels = map(_matrix, kinds, [(head, head), (size, head), (size, size)])
        half = numbers.toarray()
        return Sigma(half + half.T, cross, levels)

    def _add(self, key: tuple[int, int, int], entries: Entries) -> None:
        with self._lock:
            self._pieces[key].append(entries)
            self._held += len(entries[2])
            if self._held > min(2 * self._merged + _PENDING, self._merged + self._most // 2):
                self._merge()

    def _merge(self) -> None:
        for pieces in self._pieces.values():
            rows, columns, values = _joined(pieces)
            if len(values):
                pieces.clear()  # before the merge makes two more copies
                self._budget.check()
                merged = csr_array((values, (rows, columns))).tocoo()
                pieces[:] = [(merged.row, merged.col, merged.data)]
        self._held = self._merged = sum(len(p[2]) for each in self._pieces.values() for p in each)
        if self._held > self._most:
            raise too_large(self._held)


def too_large(entries: float, detail: str = "") -> LimitError:
    return LimitError(
        f"the aggregates need {entries * BYTES_PER_ENTRY / 2**20:,.2f} MB or more, which is over"
        f" memory_limit{detail}: raise it, or leave out categories with many levels"
    )


def _joined(pieces: list[Entries]) -> Entries:
    if len(pieces) == 1:
        return pieces[0]
    rows, columns, values = map(np.concatenate, zip(*pieces, strict=True))
    return rows, columns, values


def _matrix(pieces: list[tuple[Places, Places, Entries]], shape: tuple[int, int]) -> csr_array:
    """Each piece comes with the places of its rows and its columns, and is freed once copied."""
    counts = np.zeros(shape[0] + 1, np.int64)
    for of_rows, _, (rows, _, _) in pieces:
        count_entries(counts[1:], of_rows, rows)
    free = counts.cumsum(out=counts)
    starts = free.astype(np.int32 if free[-1] < 2**31 else np.int64)
    indices, data = np.empty(int(free[-1]), np.int32), np.empty(int(free[-1]), np.float64)
    pieces.reverse()
    while pieces:
        of_rows, of_columns, entries = pieces.pop()
        place_entries(free, indices, data, of_rows, of_columns, *entries)
    matrix: csr_array = csr_array((data, indices, starts), shape=shape)
    matrix.sum_duplicates()
    return matrix

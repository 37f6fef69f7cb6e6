"""Collect the entries of each fold's Σ while a join is scanned.

The size of Σ is not known until the last level has been seen, and most pairs of levels never
occur. So its entries are kept as lists of (row, column, value), which are merged as they grow.
Only the products of two numbers, which all occur, are added up in a dense matrix.

Σ is the matrix of the sums of products of features. A feature is named by its *space*, which is
NUMBERS or one category, and its *position* in that space (see `join/feature_blocks.py`).
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import count_entries, nonzero_entries, place_entries
from joinfit.engine.join.covariance.block_products import Matrix
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.feature_blocks import CONSTANT, NUMBERS, FeatureBlock
from joinfit.engine.join.folds import NO_LABEL
from joinfit.errors import LimitError
from joinfit.memory import current_budget

BYTES_PER_ENTRY = 100  # in these lists, and in the matrices that a model then makes of them
_PENDING = 1 << 23  # entries that may wait to be merged

_Indices = NDArray[np.int32]


class _Entries(NamedTuple):
    rows: _Indices  # positions in one space
    columns: _Indices  # positions in another, or in the same
    values: Floats


# The final index of each row's position, that of each column's position, and the entries.
_MappedEntries = tuple[_Indices, _Indices, _Entries]


class SparseSums:
    """For each fold, a matrix H such that Σ = H + Hᵀ. Any thread may add to it."""

    def __init__(self, memory_limit: int) -> None:
        self._max_entries = memory_limit // BYTES_PER_ENTRY
        self._budget = current_budget()  # kept here, as other threads cannot look it up
        # By fold, space of the rows, and space of the columns, which is never the greater.
        self._lists: dict[tuple[int, int, int], list[_Entries]] = defaultdict(list)
        self._numbers: dict[int, Floats] = {}  # by fold, the part of H in the space NUMBERS
        self._size = self._size_after_merge = 0
        self._lock = threading.Lock()

    @property
    def folds(self) -> list[int]:
        """The folds that have labelled rows."""
        return sorted(self._numbers.keys() - {NO_LABEL})

    def first_moment(self, fold: int, position: int) -> float:
        """Return the sum of one feature of the space NUMBERS."""
        half = self._numbers.get(fold)
        if half is None or position >= len(half):
            return 0.0
        return float(half[CONSTANT, position] + half[position, CONSTANT])

    def codes_in_use(self, category: int) -> Iterator[_Indices]:
        """Yield the codes of the levels that labelled rows have, some of them many times."""
        for fold in self.folds:
            for rows, _, values in self._lists.get((fold, category, category), []):
                yield rows[values > 0]

    def add_product(self, fold: int, u: FeatureBlock, v: FeatureBlock, product: Matrix) -> None:
        """Add Uᵀ diag(w) V, and with it its transpose."""
        if u.space == v.space == NUMBERS:
            block = product if isinstance(product, np.ndarray) else product.toarray()
            self._add_numbers(fold, u.positions, v.positions, block / 2 if u is v else block)
            return
        u_positions = np.ascontiguousarray(u.positions, np.int64)
        v_positions = np.ascontiguousarray(v.positions, np.int64)
        if isinstance(product, np.ndarray):
            dense = np.asarray(product, float)
            rows, columns, values = nonzero_entries(dense, u_positions, v_positions)
        else:
            rows = u_positions.astype(np.int32)[product.row]
            columns = v_positions.astype(np.int32)[product.col]
            values = np.ascontiguousarray(product.data, float)
        if u is v:
            values = values / 2
        if u.space < v.space:
            self._add((fold, v.space, u.space), _Entries(columns, rows, values))
        else:
            self._add((fold, u.space, v.space), _Entries(rows, columns, values))

    def add_number(self, fold: int, row: int, column: int, value: float) -> None:
        """Add to one entry of Σ in the space NUMBERS, and to its mirror image."""
        values = np.full((1, 1), value / 2 if row == column else value, float)
        self._add_numbers(fold, np.array([row]), np.array([column]), values)

    def pop_sigma(
        self, fold: int, numbers: int, level_indices: Sequence[Ints], levels: int
    ) -> Sigma:
        """Remove a fold's entries, and return them as a Σ of the given `numbers` and `levels`.

        `level_indices[category][code]` is a level's index among those of all the categories.
        """
        indices = dict(enumerate(by_code.astype(np.int32) for by_code in level_indices))
        indices[NUMBERS] = np.arange(numbers, dtype=np.int32)
        cross_entries: list[_MappedEntries] = []
        level_entries: list[_MappedEntries] = []
        for key in [key for key in self._lists if key[0] == fold]:
            _, row_space, column_space = key
            target = cross_entries if column_space == NUMBERS else level_entries
            row_indices, column_indices = indices[row_space], indices[column_space]
            target += [(row_indices, column_indices, entries) for entries in self._lists.pop(key)]
        half = _enlarged(self._numbers.pop(fold), numbers)
        cross = _to_matrix(cross_entries, (levels, numbers))
        return Sigma(half + half.T, cross, _to_matrix(level_entries, (levels, levels)))

    def _add_numbers(self, fold: int, rows: Ints, columns: Ints, values: Floats) -> None:
        """Add a block to the dense part. No position may be repeated in `rows` or `columns`."""
        size = 1 + int(max(rows.max(), columns.max()))
        # Sums that are not finite are refused later, by the name of their column.
        with self._lock, np.errstate(over="ignore", invalid="ignore"):
            half = self._numbers[fold] = _enlarged(self._numbers.get(fold, np.zeros((0, 0))), size)
            half[rows[:, None], columns] += values

    def _add(self, key: tuple[int, int, int], entries: _Entries) -> None:
        with self._lock:
            self._lists[key].append(entries)
            self._size += len(entries.values)
            # Waiting until the entries have doubled keeps the total cost of merging linear.
            pending = self._size - self._size_after_merge
            if pending > min(self._size_after_merge + _PENDING, self._max_entries // 2):
                self._merge()

    def _merge(self) -> None:
        """Add up the entries that have the same row and column."""
        for lists in self._lists.values():
            rows, columns, values = _concatenate(lists)
            if len(values):
                lists.clear()  # before the merge makes two more copies
                self._budget.check()
                merged = csr_array((values, (rows, columns))).tocoo()
                lists.append(_Entries(merged.row, merged.col, merged.data))
        self._size = sum(len(entries.values) for lists in self._lists.values() for entries in lists)
        self._size_after_merge = self._size
        if self._size > self._max_entries:
            raise too_large(self._size)


def too_large(entries: float, detail: str = "") -> LimitError:
    """Return the error for a Σ with more entries than fit in memory."""
    return LimitError(
        f"the aggregates need {entries * BYTES_PER_ENTRY / 2**20:,.2f} MB or more, which is over"
        f" memory_limit{detail}: raise it, or leave out categories with many levels"
    )


def _enlarged(matrix: Floats, size: int) -> Floats:
    """Return a square matrix, padded with zeros if it has fewer than `size` rows."""
    if size <= len(matrix):
        return matrix
    larger = np.zeros((size, size))
    larger[: len(matrix), : len(matrix)] = matrix
    return larger


def _concatenate(lists: list[_Entries]) -> _Entries:
    if len(lists) == 1:
        return lists[0]
    return _Entries(*map(np.concatenate, zip(*lists, strict=True)))


def _to_matrix(lists: list[_MappedEntries], shape: tuple[int, int]) -> csr_array:
    """Build a CSR matrix by counting sort. `lists` is emptied, to free each once it is copied."""
    counts = np.zeros(shape[0] + 1, np.int64)
    for row_indices, _, entries in lists:
        count_entries(counts[1:], row_indices, entries.rows)
    next_free = counts.cumsum(out=counts)
    size = int(next_free[-1])
    starts = next_free.astype(np.int32 if size < 2**31 else np.int64)
    indices, data = np.empty(size, np.int32), np.empty(size, np.float64)
    lists.reverse()
    while lists:
        row_indices, column_indices, entries = lists.pop()
        place_entries(next_free, indices, data, row_indices, column_indices, *entries)
    matrix: csr_array = csr_array((data, indices, starts), shape=shape)
    matrix.sum_duplicates()
    return matrix

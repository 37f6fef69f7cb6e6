"""Hold the features of some rows as a few matrices, without expanding or repeating anything.

The feature vector h of a row is divided into *spaces*. The space NUMBERS holds

    [1, value of column 0, NULL flag of column 0, value of column 1, NULL flag of column 1, ...]

and each category is a space of its own, with a one-hot feature for each level. A feature is named
by its space and its *position* there. A *feature block* is a (rows, width) matrix of some features
of one space. It is stored dense, one-hot or sparse.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import compact, scatter_codes, scatter_rows

NUMBERS = -1  # a category's space is its index in `Features.coded`
CONSTANT = 0  # the position of the feature that is always 1

_WORTH_COMPACTING = 8  # see `IndexedBlocks.compacted`


def value_position(column: int) -> int:
    """Return the position of a number's value.

    That feature is the value less the number's shift (a typical value), or 0 where it is NULL.
    """
    return 1 + 2 * column


def missing_position(column: int) -> int:
    """Return the position of the flag that is 1 where a number is NULL."""
    return 2 + 2 * column


def dense_row_cost(width: int) -> float:
    """Return the time to add up a dense row, as a multiple of that for a one-hot row."""
    return 0.7 + 0.3 * width


@dataclass(frozen=True, eq=False)
class _BlockColumns:
    name: str  # the same in every block of rows, so that a view can refer to it
    space: int
    positions: Ints  # of its columns

    @property
    def width(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, eq=False)
class DenseBlock(_BlockColumns):
    """A feature block that is stored in full."""

    data: Floats  # (rows, width)

    @property
    def row_cost(self) -> float:
        """The relative time to add up one of its rows."""
        return dense_row_cost(self.width)

    def take(self, rows: Ints) -> Self:
        """Return the rows with these indices."""
        return replace(self, data=self.data.take(rows, axis=0))

    def matrix(self) -> Floats:
        """Return the block as a (rows, width) matrix."""
        return self.data

    def scatter(
        self, target: Ints, size: int, weights: Floats | None, source: Ints | None
    ) -> Floats:
        """Return the (size, width) sums out[target[i]] += weights[i] × block[source[i]]."""
        out = np.zeros((size, self.width))
        scatter_rows(out, target, weights, self.data, source)
        return out

    def contract(self, values: Floats) -> Floats:
        """Return blockᵀ @ values, for values of shape (rows, k)."""
        return self.data.T @ values


@dataclass(frozen=True, eq=False)
class OneHotBlock(_BlockColumns):
    """A feature block with a single 1 in each row."""

    data: Ints  # (rows,): the column that is 1
    row_cost = 1.0

    def take(self, rows: Ints) -> Self:
        """Return the rows with these indices."""
        return replace(self, data=self.data.take(rows)).narrowed()

    def narrowed(self) -> Self:
        """Drop the empty columns, if there are more columns than rows."""
        if self.width <= len(self.data):
            return self
        return self.without_empty_columns()

    def without_empty_columns(self) -> Self:
        """Drop the columns of the levels that no row has."""
        codes, used = compact(self.data, self.width)
        return replace(self, data=codes, positions=self.positions[used])

    def matrix(self) -> csr_array:
        """Return the block as a (rows, width) matrix."""
        rows = len(self.data)
        return csr_array((np.ones(rows), self.data, np.arange(rows + 1)), shape=(rows, self.width))

    def scatter(
        self, target: Ints, size: int, weights: Floats | None, source: Ints | None
    ) -> Floats:
        """Return the (size, width) sums out[target[i]] += weights[i] × block[source[i]]."""
        out = np.zeros((size, self.width))
        scatter_codes(out, target, weights, self.data, source)
        return out

    def contract(self, values: Floats) -> Floats:
        """Return blockᵀ @ values, for values of shape (rows, k)."""
        out = np.zeros((self.width, values.shape[1]))
        scatter_rows(out, self.data, None, values, None)
        return out


@dataclass(frozen=True, eq=False)
class MixtureBlock(_BlockColumns):
    """A sparse feature block, in which each row is the mean of several one-hot rows."""

    data: csr_array  # (rows, width)

    @property
    def row_cost(self) -> float:
        """The relative time to add up one of its rows."""
        return self.data.nnz / max(self.data.shape[0], 1)

    def take(self, rows: Ints) -> Self:
        """Return the rows with these indices."""
        return replace(self, data=self.data[rows])

    def matrix(self) -> csr_array:
        """Return the block as a (rows, width) matrix."""
        return self.data

    def contract(self, values: Floats) -> Floats:
        """Return blockᵀ @ values, for values of shape (rows, k)."""
        return np.asarray(self.data.T @ values)


FeatureBlock = DenseBlock | OneHotBlock | MixtureBlock


@dataclass(frozen=True, eq=False)
class IndexedBlocks:
    """Feature blocks that are read through an index: row i is row `index[i]` of each block.

    This is how a million sales refer to the features of a hundred stores without copying them.
    """

    blocks: list[FeatureBlock]
    size: int  # the rows that each block stores
    index: Ints | None = None  # None is the identity

    def take(self, rows: Ints) -> "IndexedBlocks":
        """Return the rows with these indices. Blocks that have no index are copied."""
        if self.index is None:
            return IndexedBlocks([block.take(rows) for block in self.blocks], len(rows))
        return replace(self, index=self.index.take(rows))

    def through(self, rows: Ints) -> "IndexedBlocks":
        """Return the rows with these indices, without copying any block."""
        return replace(self, index=rows if self.index is None else self.index.take(rows))

    def codes(self, block: OneHotBlock, rows: slice = slice(None)) -> Ints:
        """Return the column that is 1 in each of these rows, for one of its one-hot blocks."""
        return block.data[rows] if self.index is None else block.data.take(self.index[rows])

    def compacted(self) -> "IndexedBlocks":
        """Drop the stored rows that the index does not use, unless the index is far the longer."""
        if self.index is None or self.size <= len(self.index) // _WORTH_COMPACTING:
            return self
        index, used = compact(self.index, self.size)
        return IndexedBlocks([block.take(used) for block in self.blocks], len(used), index)


def constant_feature(rows: int) -> IndexedBlocks:
    """Return the feature that is 1 in every row."""
    one = OneHotBlock("1", NUMBERS, np.array([CONSTANT]), np.zeros(1, np.int64))
    return IndexedBlocks([one], 1, np.zeros(rows, np.int64))

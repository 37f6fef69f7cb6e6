"""Blocks of features in normalised form: a table of values, and an index into it for each row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import compact, scatter_codes, scatter_rows

# A feature's place is a space and a position. Each category is a space, of its levels.
NUMBERS = -1
CONSTANT = 0  # the position of the feature that is always 1


def value_position(slot: int) -> int:
    """Of a number, less its shift, or 0 where it is NULL."""
    return 1 + 2 * slot


def missing_position(slot: int) -> int:
    """Of the feature that is 1 where a number is NULL."""
    return 2 + 2 * slot


@dataclass(frozen=True, eq=False)
class _Columns:
    name: str
    space: int
    positions: Ints

    @property
    def width(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, eq=False)
class DenseBlock(_Columns):
    data: Floats

    @property
    def work(self) -> float:
        """The cost of adding up one of its rows."""
        return 0.7 + 0.3 * self.width

    def take(self, rows: Ints) -> Self:
        return replace(self, data=self.data.take(rows, axis=0))

    def matrix(self) -> Floats:
        return self.data

    def scatter(
        self, target: Ints, size: int, weights: Floats | None, source: Ints | None
    ) -> Floats:
        """Its weighted rows, added up by target."""
        out = np.zeros((size, self.width))
        scatter_rows(out, target, weights, self.data, source)
        return out

    def contract(self, values: Floats) -> Floats:
        return self.data.T @ values


@dataclass(frozen=True, eq=False)
class OneHotBlock(_Columns):
    data: Ints  # the column that is 1 in each row
    work = 1.0

    def take(self, rows: Ints) -> Self:
        return replace(self, data=self.data.take(rows)).narrowed()

    def narrowed(self) -> Self:
        """Without the levels that it does not hold, if those are most."""
        if self.width <= len(self.data):
            return self
        codes, used = compact(self.data, self.width)
        return replace(self, data=codes, positions=self.positions[used])

    def matrix(self) -> csr_array:
        rows = len(self.data)
        return csr_array((np.ones(rows), self.data, np.arange(rows + 1)), shape=(rows, self.width))

    def scatter(
        self, target: Ints, size: int, weights: Floats | None, source: Ints | None
    ) -> Floats:
        out = np.zeros((size, self.width))
        scatter_codes(out, target, weights, self.data, source)
        return out

    def contract(self, values: Floats) -> Floats:
        out = np.zeros((self.width, values.shape[1]))
        scatter_rows(out, self.data, None, values, None)
        return out


@dataclass(frozen=True, eq=False)
class MixtureBlock(_Columns):
    """The mean of several one-hot rows."""

    data: csr_array

    @property
    def work(self) -> float:
        return self.data.nnz / max(self.data.shape[0], 1)

    def take(self, rows: Ints) -> Self:
        return replace(self, data=self.data[rows])

    def matrix(self) -> csr_array:
        return self.data

    def contract(self, values: Floats) -> Floats:
        return np.asarray(self.data.T @ values)


FeatureBlock = DenseBlock | OneHotBlock | MixtureBlock


@dataclass(frozen=True, eq=False)
class IndexedBlocks:
    """Blocks that share an index. With no index, their rows are the rows."""

    blocks: list[FeatureBlock]
    size: int  # the rows of each block
    index: Ints | None = None

    def take(self, rows: Ints) -> "IndexedBlocks":
        if self.index is None:
            return IndexedBlocks([block.take(rows) for block in self.blocks], len(rows))
        return replace(self, index=self.index.take(rows))

    def through(self, rows: Ints) -> "IndexedBlocks":
        """As `take`, but no block is copied."""
        return replace(self, index=rows if self.index is None else self.index.take(rows))

    def codes(self, block: OneHotBlock, rows: slice = slice(None)) -> Ints:
        """The level of one of its blocks in each of these rows."""
        return block.data[rows] if self.index is None else block.data.take(self.index[rows])

    def compacted(self) -> "IndexedBlocks":
        """With only the rows that its index uses, where that saves work."""
        if self.index is None or self.size <= len(self.index) // 8:
            return self
        index, used = compact(self.index, self.size)
        return IndexedBlocks([block.take(used) for block in self.blocks], len(used), index)


def constant(rows: int) -> IndexedBlocks:
    one = OneHotBlock("1", NUMBERS, np.array([CONSTANT]), np.zeros(1, np.int64))
    return IndexedBlocks([one], 1, np.zeros(rows, np.int64))

"""Number the distinct values of integer keys. Joining and grouping are both built on this."""

from collections.abc import Sequence
from math import prod

import numpy as np

from joinfit.engine.arrays import Flags, Ints
from joinfit.engine.join._kernels import compact, extend_offsets
from joinfit.sql._numbering import Numbering
from joinfit.sql.packing import Values

_MAX_DIMENSIONS = 6  # of an array in PostgreSQL, which a box may be sent as
# A box may have this many elements for each row, and this many more.
_BOX_PER_ROW, _SMALL_BOX = 8, 2**16


class KeyIndex:
    """Numbers the distinct keys of some rows from 0. A key with a NULL in it gets -1.

    If the keys fill much of their bounding box, the index is an array over that box. Otherwise
    it is a hash table. `numbers` has the number of each row's key, and `count` how many there are.
    """

    def __init__(self, columns: Sequence[Values], rows: int) -> None:
        usable = _not_null(columns)
        data = [column.data if usable is None else column.data[usable] for column in columns]
        size = rows if usable is None else int(usable.sum())
        self.extents = tuple(_extent(column) for column in data)
        volume = prod(extent.stop - extent.start for extent in self.extents)
        is_dense = volume <= _BOX_PER_ROW * size + _SMALL_BOX and len(data) <= _MAX_DIMENSIONS
        self.box = self.extents if is_dense else None
        if is_dense:
            numbers, used = compact(_offsets(self.extents, data, size), volume)
            self.count = len(used)
            self.table = np.full(volume + 1, -1)  # by offset in the box; the last is for offset -1
            self.table[used] = np.arange(self.count)
        else:
            self._numberings = [(Numbering(), Numbering()) for _ in columns]
            numbers = self._hashed(data, add=True)
            self.count = int(numbers.max(initial=-1)) + 1
        self.numbers = numbers
        if usable is not None:
            self.numbers = np.full(rows, -1)
            self.numbers[usable] = numbers

    def find(self, columns: Sequence[Values], rows: int) -> Ints:
        """Return the number of each of some other keys, or -1 for one that is not in the index."""
        data = [column.data for column in columns]
        if self.box is None:
            numbers = self._hashed(data, add=False)
        else:
            numbers = self.table.take(_offsets(self.box, data, rows))
        usable = _not_null(columns)
        if usable is not None:
            numbers[~usable] = -1
        return numbers

    def _hashed(self, columns: Sequence[Ints], add: bool) -> Ints:
        """Number the keys a column at a time, by the pair of the number so far and the next."""
        numbers = None
        for column, (values, prefixes) in zip(columns, self._numberings, strict=True):
            codes = values.number_integers(column, add).astype(np.int64)
            if numbers is not None:
                # -1 on either side makes a negative pair, and no pair that was added is negative.
                codes = prefixes.number_integers(numbers << 32 | codes, add).astype(np.int64)
            numbers = codes
        assert numbers is not None
        return numbers


def _extent(column: Ints) -> range:
    return range(int(column.min()), int(column.max()) + 1) if len(column) else range(1)


def _offsets(box: Sequence[range], columns: Sequence[Ints], rows: int) -> Ints:
    """Return each key's row-major offset in a box, or -1 if it is outside."""
    offsets = np.zeros(rows, np.int64)
    for column, extent in zip(columns, box, strict=True):
        extend_offsets(offsets, column, extent.start, len(extent))
    return offsets


def _not_null(columns: Sequence[Values]) -> Flags | None:
    masks = [column.nulls for column in columns if column.nulls is not None]
    return ~np.logical_or.reduce(masks) if masks else None

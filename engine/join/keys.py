"""Finding a parent's keys among a child's."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Ints
from joinfit.engine.join._kernels import compact, extend_places
from joinfit.sql._numbering import Numbering
from joinfit.sql.packing import Values

_MAX_DIMENSIONS = 6  # of an array in PostgreSQL


class KeyIndex:
    """Numbers the distinct keys of some rows. A key with a NULL in it has no number: -1.

    Keys that fill much of their bounding box are found by their place in it, others by hashing.
    """

    def __init__(self, columns: Sequence[Values], rows: int) -> None:
        usable = _not_null(columns)
        kept = [column.data if usable is None else column.data[usable] for column in columns]
        size = rows if usable is None else int(usable.sum())
        box = tuple(range(int(c.min()), int(c.max()) + 1) if size else range(1) for c in kept)
        self.extents = box
        volume = prod(extent.stop - extent.start for extent in box)
        self.box = box if volume <= 8 * size + 2**16 and len(box) <= _MAX_DIMENSIONS else None
        self._numberings = [(Numbering(), Numbering()) for _ in columns if self.box is None]
        if self.box is None:
            numbers = self._hashed(kept, add=True)
            self.count = int(numbers.max(initial=-1)) + 1
        else:
            numbers, used = compact(self._places(self.box, kept, size), volume)
            self.count = len(used)
            self.table = np.full(volume + 1, -1)  # the last is for place -1
            self.table[used] = np.arange(self.count)
        self.numbers = numbers
        if usable is not None:
            self.numbers = np.full(rows, -1)
            self.numbers[usable] = numbers

    def find(self, columns: Sequence[Values], rows: int) -> Ints:
        data = [column.data for column in columns]
        if self.box is None:
            numbers = self._hashed(data, add=False)
        else:
            numbers = self.table.take(self._places(self.box, data, rows))
        if (usable := _not_null(columns)) is not None:
            numbers[~usable] = -1
        return numbers

    def _hashed(self, columns: Sequence[Ints], add: bool) -> Ints:
        numbers = None
        for column, (values, prefixes) in zip(columns, self._numberings, strict=True):
            codes = values.number_integers(column, add).astype(np.int64)
            if numbers is not None:
                # -1 on either side makes a negative pair, and no pair that was added is negative.
                codes = prefixes.number_integers(numbers << 32 | codes, add).astype(np.int64)
            numbers = codes
        assert numbers is not None
        return numbers

    @staticmethod
    def _places(box: Sequence[range], columns: Sequence[Ints], rows: int) -> Ints:
        places = np.zeros(rows, np.int64)
        for column, extent in zip(columns, box, strict=True):
            extend_places(places, column, extent.start, len(extent))
        return places


def _not_null(columns: Sequence[Values]) -> NDArray[np.bool_] | None:
    masks = [column.nulls for column in columns if column.nulls is not None]
    return ~np.logical_or.reduce(masks) if masks else None

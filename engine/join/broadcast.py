"""A child's message as PostgreSQL is to see it, and the way back from a view's groups."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import compact
from joinfit.engine.join.feature_blocks import DenseBlock, FeatureBlock, IndexedBlocks, OneHotBlock
from joinfit.engine.join.levels import Levels
from joinfit.engine.join.messages import Message
from joinfit.planner.emit.projection import Projection
from joinfit.planner.emit.view_sql import EntryLayout, Parameter, lowest_subscript
from joinfit.planner.holdout.split import MASK_COUNT
from joinfit.planner.physical import views
from joinfit.sql._numbering import Numbering
from joinfit.sql.arrays import json_value, number_array, text_array
from joinfit.sql.statement import Binary

_PAGED_CELLS = 1 << 19
_MANY_CLASSES = 1 << 20
_SUMMED_LEVELS = 16  # a category with no more than these may be summed, a column for each


class BroadcastMessage:
    """One child of the root."""

    def __init__(
        self,
        message: Message,
        root: Projection,
        skipped: Collection[int],
        text_keys: Mapping[int, Levels],
    ) -> None:
        self.message = message
        self._text_keys = text_keys
        self._keys = [root.fields[root.keys[variable]] for variable in message.node.key]
        self._placed = {
            block.name: (side, _held_levels(block))
            for side in message.sides
            for block in side.blocks
            if block.space not in skipped
        }
        one_hot = [
            name for name, (_, block) in self._placed.items() if isinstance(block, OneHotBlock)
        ]
        as_array = all(key.carrier != "text" for key in self._keys)
        box, page_bits = self._array_index() if as_array else (None, 0)
        self.port = views.ChildStats(
            message.node.name,
            tuple(key.name for key in self._keys),
            max(message.size, 1),
            classes=max(self._classes(one_hot, by_cell=False, rows=20_000)[1], 1),
            functional=message.functional,
            weighted=message.weighted,
            fans_out=message.fans_out,
            split_masks=1 if message.cell is None else len(compact(message.cell, MASK_COUNT)[1]),
            padding=int(message.first_entry[-1]),
            outer=message.node.outer,
            box=box,
            page_bits=page_bits,
        )
        self.blocks = [self._facts(block) for _, block in self._placed.values()]

    def array(self, parameter: Parameter) -> Binary:
        message, stride = self.message, parameter.layout.stride
        match parameter.holds:
            case "values":
                return number_array(self._values(parameter.layout).ravel(), "float8")
            case "directory":
                return number_array(self._pages[0], "int4")
            case "index" if self.port.page_bits:
                return number_array((message.first_entry * stride).take(self._pages[1]), "int4")
            case "index":
                box = self.port.box or ()
                places = (message.first_entry * stride).take(message.index.table[:-1])
                lows = list(map(lowest_subscript, self._keys, box))
                return number_array(places.reshape([len(extent) for extent in box]), "int4", lows)
            case "keys":
                values = message.key_columns[parameter.column].data.take(self._row_of_key)
                if self._keys[parameter.column].carrier != "text":
                    return number_array(values, "int8")
                texts = self._text_keys[message.node.key[parameter.column]].texts()
                return text_array([texts[code] for code in values.tolist()])
            case "object":
                return json_value(self._places_by_key(stride))
            case "places":
                return number_array(message.first_entry[:-1] * stride, "int4")

    def of_classes(self, blocks: Sequence[views.ViewBlock], examples: Ints) -> list[IndexedBlocks]:
        """The categories that a view grouped by."""
        placed = (self._placed[block.name] for block in blocks)
        return [replace(side, blocks=[block]).through(examples) for side, block in placed]

    def of_means(self, block: views.ViewBlock, means: Floats) -> DenseBlock:
        """A block that a view summed."""
        _, own = self._placed[block.name]
        return DenseBlock(own.name, own.space, own.positions, means)

    def _places_by_key(self, stride: int) -> dict[str, Any]:
        columns = []
        for variable, key, column in zip(
            self.message.node.key, self._keys, self.message.key_columns, strict=True
        ):
            values = column.data.take(self._row_of_key).tolist()
            texts = self._text_keys[variable].texts() if key.carrier == "text" else None
            columns.append([texts[v].decode() if texts else str(v) for v in values])
        nested: dict[str, Any] = {}
        places = (self.message.first_entry[:-1] * stride).tolist()
        for *path, last, place in zip(*columns, places, strict=True):
            reduce(lambda inner, key: inner.setdefault(key, {}), path, nested)[last] = place
        return nested

    def _array_index(self) -> tuple[tuple[range, ...] | None, int]:
        """The box of the keys, if it is dense or can be made so by pages; and the pages' bits."""
        index = self.message.index
        if index.box is not None or len(self._keys) > 1:
            return index.box, 0
        [extent] = index.extents
        extent = range(0 if 0 <= extent.start < extent.stop / 2 else extent.start, extent.stop)
        span = extent.stop - extent.start
        bits = max((span // index.count).bit_length() // 2, 1)
        return ((extent,), bits) if index.count << bits <= _PAGED_CELLS else (None, 0)

    @cached_property
    def _pages(self) -> tuple[Ints, Ints]:
        """Where each page starts, and the pages' key numbers. The first page is the empty one."""
        assert self.port.box is not None
        [extent], bits = self.port.box, self.port.page_bits
        offsets = self.message.key_columns[0].data.take(self._row_of_key) - extent.start
        directory = np.zeros(((len(extent) - 1) >> bits) + 1, np.int64)
        pages, used = compact(offsets >> bits, len(directory))
        directory[used] = np.arange(1, len(used) + 1) << bits
        numbers = np.full((len(used) + 1) << bits, -1)
        numbers[((pages + 1) << bits) + (offsets & (1 << bits) - 1)] = np.arange(len(offsets))
        return directory, numbers

    def _values(self, layout: EntryLayout) -> Floats:
        columns: list[Floats | Ints] = []
        if layout.classes is not None:
            # A class is named by one of its entries, so a group finds its features by that.
            classes, count = self._classes([block.name for block in layout.classes])
            example = np.empty(count, np.int64)
            example[classes] = np.arange(self.message.size)
            columns.append(example.take(classes))
        if self.port.weighted:
            columns.append(self.message.counts)
        for side, block in (self._placed[each.name] for each in layout.sums):
            matrix = block.data if isinstance(block, DenseBlock) else block.matrix().toarray()
            columns.append(matrix if side.index is None else matrix.take(side.index, axis=0))
        return np.column_stack(columns)

    @cached_property
    def _row_of_key(self) -> Ints:
        numbers = self.message.index.numbers
        rows = np.empty(self.message.index.count + 1, np.int64)
        rows[numbers] = np.arange(len(numbers))
        return rows[:-1]

    def _facts(self, block: FeatureBlock) -> views.ViewBlock:
        summable = isinstance(block, DenseBlock) or 0 < block.width <= _SUMMED_LEVELS
        levels = max(block.width, 1) if isinstance(block, OneHotBlock) else None
        return views.ViewBlock(block.name, self.port, block.width if summable else None, levels)

    def _classes(
        self, names: Sequence[str], by_cell: bool = True, rows: int | None = None
    ) -> tuple[Ints, int]:
        """A number for each entry's combination of these categories, and how many there are."""
        size = self.message.size
        step = size // rows + 1 if rows else 1
        columns = []
        for side, block in (self._placed[name] for name in names):
            assert isinstance(block, OneHotBlock)
            columns.append((side.codes(block, slice(None, None, step)), block.width))
        if by_cell and self.message.cell is not None:
            ranks, masks = compact(self.message.cell, MASK_COUNT)
            columns.append((ranks, len(masks)))
        classes, count = np.zeros(len(range(0, size, step)), np.int64), 1
        for codes, width in columns:
            classes, count = classes * width + codes, count * width
            if count > _MANY_CLASSES:
                numbering = Numbering()
                classes, count = (
                    numbering.number_integers(classes).astype(np.int64),
                    numbering.count,
                )
        classes, used = compact(classes, max(count, 1))
        count = len(used)
        return classes, count * step if count * step > size // 2 else count


def _held_levels(block: FeatureBlock) -> FeatureBlock:
    """A category without the levels that it never has, such as NULL."""
    if not isinstance(block, OneHotBlock):
        return block
    codes, used = compact(block.data, block.width)
    return replace(block, data=codes, positions=block.positions[used])

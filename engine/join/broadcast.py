"""Send a child's message to PostgreSQL, so that a view can look features up in it.

A *view* is a GROUP BY over the root of a join tree. A *message* summarises a child's subtree, with
an *entry* for each join key and split mask (see `messages.py`).

This is a broadcast join with no temporary table: the message goes as parameters of the view's
statement. One is a flat array of values, with `stride` of them for each entry. The others are an
index from a key to the offset of its entry in that array. The index is an array over the keys'
bounding box, a two-level paged array if one integer key is sparse, and otherwise a JSON object or
a list of the keys to join to. `planner/emit/view_sql.py` writes the SQL that reads them.

A view may group by some of the child's categories. Entries that agree on those categories, and on
their split mask, form a *class*. A class is named by one of its entries, so that the client can
find a group's levels from that one number.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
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
from joinfit.planner.physical.views import ChildStats, ViewBlock
from joinfit.sql._numbering import Numbering
from joinfit.sql.arrays import json_value, number_array, text_array
from joinfit.sql.statement import BinaryValue

_MAX_PAGED_ELEMENTS = 1 << 19
_MANY_CLASSES = 1 << 20  # more possible classes than this are numbered by hashing
_CLASS_SAMPLE = 20_000  # entries, from which the number of classes is estimated
_SUMMED_LEVELS = 16  # a category with no more than these may be summed, a column for each


class BroadcastMessage:
    """The message of one child of the root, in the forms that the planner and PostgreSQL need."""

    def __init__(
        self,
        message: Message,
        root: Projection,
        skipped: Collection[int],
        text_keys: Mapping[int, Levels],
    ) -> None:
        """Describe the message in `stats` and `view_blocks`, without the `skipped` categories."""
        self.message = message
        self._text_keys = text_keys
        self._key_fields = [root.fields[root.keys[variable]] for variable in message.node.key]
        self._blocks: dict[str, tuple[IndexedBlocks, FeatureBlock]] = {}
        categories = []
        for means in message.means:
            for block in means.blocks:
                if block.space in skipped:
                    continue
                if isinstance(block, OneHotBlock):
                    categories.append(block.name)
                    self._blocks[block.name] = means, block.without_empty_columns()
                else:
                    self._blocks[block.name] = means, block
        box, page_bits = self._array_index()
        mask_count = (
            1 if message.split_mask is None else len(compact(message.split_mask, MASK_COUNT)[1])
        )
        self.stats = ChildStats(
            message.node.name,
            tuple(key.name for key in self._key_fields),
            max(message.size, 1),
            classes=max(self._estimate_classes(categories), 1),
            functional=message.functional,
            weighted=message.weighted,
            fans_out=message.fans_out,
            split_masks=mask_count,
            padding=int(message.first_entry[-1]),
            outer=message.node.outer,
            box=box,
            page_bits=page_bits,
        )
        self.view_blocks = [self._view_block(block) for _, block in self._blocks.values()]

    def array(self, parameter: Parameter) -> BinaryValue:
        """Return the value of one of a view's parameters."""
        message, stride = self.message, parameter.layout.stride
        match parameter.holds:
            case "values":
                return number_array(self._values(parameter.layout).ravel(), "float8")
            case "directory":
                directory, _ = self._pages
                return number_array(directory, "int4")
            case "index" if self.stats.page_bits:
                _, key_numbers = self._pages
                return number_array((message.first_entry * stride).take(key_numbers), "int4")
            case "index":
                box = self.stats.box or ()
                offsets = (message.first_entry * stride).take(message.index.table[:-1])
                lows = list(map(lowest_subscript, self._key_fields, box))
                return number_array(offsets.reshape([len(extent) for extent in box]), "int4", lows)
            case "keys":
                if self._key_fields[parameter.column].carrier == "text":
                    return text_array(self._key_texts(parameter.column))
                return number_array(self._key_values(parameter.column), "int8")
            case "object":
                return json_value(self._offsets_by_key(stride))
            case "places":
                return number_array(message.first_entry[:-1] * stride, "int4")

    def categories_of_entries(
        self, blocks: Sequence[ViewBlock], entries: Ints
    ) -> list[IndexedBlocks]:
        """Return the categories that a view grouped by, from the entry that names each class."""
        found = [self._blocks[block.name] for block in blocks]
        return [replace(means, blocks=[block]).through(entries) for means, block in found]

    def block_of_means(self, view_block: ViewBlock, means: Floats) -> DenseBlock:
        """Return a feature block for the (groups, width) means of a block that a view summed."""
        _, block = self._blocks[view_block.name]
        return DenseBlock(block.name, block.space, block.positions, means)

    def _view_block(self, block: FeatureBlock) -> ViewBlock:
        summable = isinstance(block, DenseBlock) or 0 < block.width <= _SUMMED_LEVELS
        levels = max(block.width, 1) if isinstance(block, OneHotBlock) else None
        return ViewBlock(block.name, self.stats, block.width if summable else None, levels)

    def _values(self, layout: EntryLayout) -> Floats:
        """Return the (entries, stride) values: the class, the count, and the means to be summed."""
        columns: list[Floats | Ints] = []
        if layout.classes is not None:
            columns.append(self._class_names([block.name for block in layout.classes]))
        if self.stats.weighted:
            columns.append(self.message.counts)
        for view_block in layout.sums:
            means, block = self._blocks[view_block.name]
            matrix = block.data if isinstance(block, DenseBlock) else block.matrix().toarray()
            columns.append(matrix if means.index is None else matrix.take(means.index, axis=0))
        return np.column_stack(columns)

    def _class_names(self, categories: Sequence[str]) -> Ints:
        """Return, for each entry, the entry that names its class."""
        columns = self._category_codes(categories, slice(None))
        if self.message.split_mask is not None:
            ranks, masks = compact(self.message.split_mask, MASK_COUNT)
            columns.append((ranks, len(masks)))
        classes, count = _number_combinations(columns, self.message.size)
        entry_of_class = np.empty(count, np.int64)
        entry_of_class[classes] = np.arange(self.message.size)
        return entry_of_class.take(classes)

    def _estimate_classes(self, categories: Sequence[str]) -> int:
        size = self.message.size
        step = size // _CLASS_SAMPLE + 1
        columns = self._category_codes(categories, slice(None, None, step))
        _, count = _number_combinations(columns, len(range(0, size, step)))
        # If most of the sample's entries differ, so will most of the others.
        return count * step if count * step > size // 2 else count

    def _category_codes(self, names: Sequence[str], entries: slice) -> list[tuple[Ints, int]]:
        """Return the codes of each category in these entries, and how many levels it has."""
        columns = []
        for name in names:
            means, block = self._blocks[name]
            assert isinstance(block, OneHotBlock)
            columns.append((means.codes(block, entries), block.width))
        return columns

    def _array_index(self) -> tuple[tuple[range, ...] | None, int]:
        """Return the box of the keys if an array can index them, and the bits of a page or 0."""
        index = self.message.index
        if any(key.carrier == "text" for key in self._key_fields):
            return None, 0
        if index.box is not None or len(self._key_fields) > 1:
            return index.box, 0
        [extent] = index.extents
        if 0 <= extent.start < extent.stop / 2:
            extent = range(extent.stop)  # which spares the SQL a subtraction
        # Pages of about the square root of the gap between keys balance the two levels' sizes.
        gap = (extent.stop - extent.start) // index.count
        bits = max(gap.bit_length() // 2, 1)
        if index.count << bits > _MAX_PAGED_ELEMENTS:
            return None, 0
        return (extent,), bits

    @cached_property
    def _pages(self) -> tuple[Ints, Ints]:
        """The directory of where each page starts, and the pages of key numbers end to end.

        The first page is all -1, and stands for every page that holds no key.
        """
        assert self.stats.box is not None
        [extent], bits = self.stats.box, self.stats.page_bits
        offsets = self._key_values(0) - extent.start
        directory = np.zeros(((len(extent) - 1) >> bits) + 1, np.int64)
        pages, used = compact(offsets >> bits, len(directory))
        directory[used] = np.arange(1, len(used) + 1) << bits
        key_numbers = np.full((len(used) + 1) << bits, -1)
        within_page = offsets & ((1 << bits) - 1)
        key_numbers[((pages + 1) << bits) + within_page] = np.arange(len(offsets))
        return directory, key_numbers

    def _offsets_by_key(self, stride: int) -> dict[str, Any]:
        """Return the index as nested objects, with a level for each column of the key."""
        columns = []
        for column, key in enumerate(self._key_fields):
            if key.carrier == "text":
                columns.append([text.decode() for text in self._key_texts(column)])
            else:
                columns.append(list(map(str, self._key_values(column).tolist())))
        nested: dict[str, Any] = {}
        offsets = (self.message.first_entry[:-1] * stride).tolist()
        for *path, last, offset in zip(*columns, offsets, strict=True):
            inner = nested
            for name in path:
                inner = inner.setdefault(name, {})
            inner[last] = offset
        return nested

    def _key_values(self, column: int) -> Ints:
        """Return one column of the distinct keys, in the order of their numbers."""
        return np.asarray(self.message.key_columns[column].data.take(self._row_of_key))

    def _key_texts(self, column: int) -> list[bytes]:
        texts = self._text_keys[self.message.node.key[column]].texts()
        return [texts[code] for code in self._key_values(column).tolist()]

    @cached_property
    def _row_of_key(self) -> Ints:
        numbers = self.message.index.numbers
        rows = np.empty(self.message.index.count + 1, np.int64)  # the last takes the NULL keys
        rows[numbers] = np.arange(len(numbers))
        return rows[:-1]


def _number_combinations(columns: Sequence[tuple[Ints, int]], rows: int) -> tuple[Ints, int]:
    """Number the distinct rows of some columns of codes, and return how many there are."""
    numbers, count = np.zeros(rows, np.int64), 1
    for codes, width in columns:
        numbers, count = numbers * width + codes, count * width
        if count > _MANY_CLASSES:
            numbering = Numbering()
            numbers = numbering.number_integers(numbers).astype(np.int64)
            count = numbering.count
    numbers, used = compact(numbers, max(count, 1))
    return numbers, len(used)

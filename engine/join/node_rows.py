"""Hold the rows of one node of a join tree, and decode them from what PostgreSQL sent.

A node is one relation of the join. PostgreSQL sends either its rows or a *view*, which is a GROUP
BY aggregate of them. A *block* here is a matrix of some features (see `feature_blocks.py`). A
number's *shift* is a typical value, which is subtracted before summing to keep precision.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.join.feature_blocks import (
    NUMBERS,
    DenseBlock,
    FeatureBlock,
    IndexedBlocks,
    OneHotBlock,
    missing_position,
    value_position,
)
from joinfit.engine.join.levels import Levels
from joinfit.planner.emit.projection import SPLIT_MASK, Projection
from joinfit.planner.emit.view_sql import COUNT, ViewSql
from joinfit.planner.holdout.split import UNLABELLED
from joinfit.sql.packing import Values

_SHIFT_SAMPLE = 1000  # values whose median becomes a column's shift, if the plan gave it none


@dataclass(frozen=True)
class NodeRows:
    """Some rows of a node. If PostgreSQL grouped them, each row stands for a group."""

    size: int
    features: IndexedBlocks  # the node's own; for a group, their means
    keys: dict[int, Values]  # by join variable, as integers
    split_mask: Ints | None = None  # None is 0 throughout
    count: Floats | None = None  # the rows of each group, or the sample weight of each row
    # For a pair of blocks by name: each group's sums of products, as `product_columns` lists them.
    products: dict[tuple[str, str], Floats] = field(default_factory=dict)
    # By column: the rows that held NaN or infinity, which `features` has as 0.
    not_finite: dict[int, Flags] = field(default_factory=dict)

    def take(self, rows: Ints) -> "NodeRows":
        """Return the rows with these indices."""
        return NodeRows(
            size=len(rows),
            features=self.features.take(rows),
            keys={variable: key.take(rows) for variable, key in self.keys.items()},
            split_mask=None if self.split_mask is None else self.split_mask.take(rows),
            count=None if self.count is None else self.count.take(rows),
            products={pair: sums.take(rows, axis=0) for pair, sums in self.products.items()},
            not_finite={column: flags.take(rows) for column, flags in self.not_finite.items()},
        )


class Decoder:
    """Turns the fields that one tree's node scans return into `NodeRows`. Any thread may use it.

    Each number becomes two features: its value less its shift, which is 0 for NULL, and a flag
    that is 1 for NULL. The SQL has already turned a real NaN into infinity, so NaN here is NULL.
    """

    def __init__(self, levels: Sequence[Levels], shifts: dict[int, float]) -> None:
        self.levels = levels
        self.shifts = shifts  # by column; one that is missing is taken from the first values seen
        self.text_keys: dict[int, Levels] = defaultdict(Levels)  # by join variable

    def rows(
        self, projection: Projection, fields: Mapping[str, Values], size: int, root: bool
    ) -> NodeRows:
        """Decode a node's rows, from a node scan that did not group them."""
        columns = list(projection.numbers)
        numbers = np.empty((size, len(columns)))
        missing, not_finite = {}, {}
        for i, (column, name) in enumerate(projection.numbers.items()):
            data, nulls = fields[name]
            unusable = nulls
            if data.dtype == np.float64:
                finite = np.isfinite(data)
                if not finite.all():
                    unusable, nulls, infinite = ~finite, np.isnan(data), np.isinf(data)
                    if infinite.any():
                        not_finite[column] = infinite
            np.subtract(data, self._shift(column, data, unusable), out=numbers[:, i])
            if unusable is not None:
                numbers[unusable, i] = 0
            if nulls is not None and nulls.any():
                missing[column] = nulls
        if projection.node.label in missing:
            fields = mark_unlabelled(fields, missing.pop(projection.node.label))

        blocks: list[FeatureBlock] = []
        if columns:
            blocks.append(_value_block(columns, numbers))
        if missing:
            blocks.append(_null_flag_block(columns[0], missing))
        rows = self._node_rows(projection, fields, size, root, blocks, not_finite)
        if projection.node.weight is None:
            return rows
        # The weight's column holds its reciprocal. A bad weight is NULL there, and counts as 1.
        reciprocals = fields[projection.numbers[projection.node.weight]].data
        return replace(rows, count=1 / np.nan_to_num(reciprocals, nan=1))

    def groups(
        self,
        projection: Projection,
        sql: ViewSql,
        fields: Mapping[str, Values],
        size: int,
        root: bool,
    ) -> NodeRows:
        """Decode a view's groups. Any sums of the children's features are left to the caller."""
        count = fields[COUNT].data
        blocks: list[FeatureBlock] = []
        not_finite = {}
        for block, names in sql.sums.items():
            if block.child is not None:
                continue
            for column, name in zip(block.columns, names, strict=True):
                infinite = np.isinf(fields[name].data)
                if infinite.any():
                    not_finite[column] = infinite
            blocks.append(_value_block(block.columns, finite_sums(fields, names) / count[:, None]))
        # A view groups by a bit pattern that says which of some columns are NULL.
        for name, columns in projection.patterns.items():
            if name in fields and fields[name].data.any():
                pattern = fields[name].data
                flags = {column: pattern >> bit & 1 == 1 for bit, column in enumerate(columns)}
                missing = {column: nulls for column, nulls in flags.items() if nulls.any()}
                blocks.append(_null_flag_block(columns[0], missing))
        products = {
            (u.name, v.name): finite_sums(fields, names) for (u, v), names in sql.products.items()
        }
        rows = self._node_rows(projection, fields, size, root, blocks, not_finite)
        return replace(rows, count=count, products=products)

    def _node_rows(
        self,
        projection: Projection,
        fields: Mapping[str, Values],
        size: int,
        root: bool,
        blocks: list[FeatureBlock],
        not_finite: dict[int, Flags],
    ) -> NodeRows:
        """Add the categories, join keys and split mask among `fields` to the blocks of numbers."""
        for category, name in projection.categories.items():
            if name in fields:
                codes = self.levels[category].codes(fields[name], size)
                positions = np.arange(self.levels[category].count)
                block = OneHotBlock(f"category {category}", category, positions, codes)
                blocks.append(block.narrowed())
        keys = {
            variable: self._integer_key(variable, fields[name], size, root)
            for variable, name in projection.keys.items()
            if name in fields
        }
        split_mask = fields[SPLIT_MASK].data if SPLIT_MASK in fields else None
        if split_mask is not None and not (projection.node.outer or split_mask.any()):
            split_mask = None
        return NodeRows(size, IndexedBlocks(blocks, size), keys, split_mask, not_finite=not_finite)

    def _integer_key(self, variable: int, key: Values, size: int, root: bool) -> Values:
        """Replace a text key by codes. The root adds none, as a new text could match no child."""
        if key.data.dtype != np.uint8:
            return key
        levels = self.text_keys[variable]
        codes = levels.known_codes(key, size) if root else levels.codes(key, size)
        return Values(codes, None if codes.all() else codes == 0)

    def _shift(self, column: int, data: NDArray[np.generic], unusable: Flags | None) -> float:
        if column not in self.shifts:
            usable = data if unusable is None else data[~unusable]
            if not len(usable):
                return 0.0
            sample = np.sort(usable[:: len(usable) // _SHIFT_SAMPLE + 1])
            # Another thread may have chosen one meanwhile, and then that one stands.
            self.shifts.setdefault(column, float(sample[len(sample) // 2]))
        return self.shifts[column]


def mark_unlabelled(fields: Mapping[str, Values], unlabelled: Flags) -> dict[str, Values]:
    """Return the fields with the UNLABELLED bit set in the split mask of some rows."""
    split_mask = unlabelled * np.int64(UNLABELLED)
    if SPLIT_MASK in fields:
        split_mask |= fields[SPLIT_MASK].data
    return {**fields, SPLIT_MASK: Values(split_mask)}


def finite_sums(fields: Mapping[str, Values], names: Sequence[str]) -> Floats:
    """Return some of a view's sums as a (groups, names) array, with 0 for NULL and infinity."""
    sums = np.column_stack([fields[name].data for name in names])
    sums[~np.isfinite(sums)] = 0
    return sums


# The names of these blocks are those that the planner gives to the same blocks in a view.
def _value_block(columns: Sequence[int], data: Floats) -> DenseBlock:
    positions = np.array([value_position(column) for column in columns])
    return DenseBlock(f"numbers {columns[0]}", NUMBERS, positions, data)


def _null_flag_block(first_column: int, missing: Mapping[int, Flags]) -> DenseBlock:
    positions = np.array([missing_position(column) for column in missing])
    data = np.column_stack(list(missing.values())).astype(float)
    return DenseBlock(f"nulls {first_column}", NUMBERS, positions, data)

"""Rows of one node, as they are or grouped, and how they are made from packed blocks."""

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


@dataclass(frozen=True)
class NodeRows:
    """A row may stand for a group. Its blocks then hold the group's means."""

    size: int
    own: IndexedBlocks
    keys: dict[int, Values]  # by variable, as integers
    cell: Ints | None = None
    count: Floats | None = None  # of each group; with a sample weight, of each row too
    # For a pair of blocks by name: each group's sums of products, as `product_columns` lists them.
    products: dict[tuple[str, str], Floats] = field(default_factory=dict)
    invalid: dict[int, Flags] = field(default_factory=dict)  # by slot: where NaN or infinity was

    def take(self, rows: Ints) -> "NodeRows":
        return replace(
            self,
            size=len(rows),
            own=self.own.take(rows),
            keys={v: key.take(rows) for v, key in self.keys.items()},
            cell=None if self.cell is None else self.cell.take(rows),
            count=None if self.count is None else self.count.take(rows),
            products={pair: sums.take(rows, axis=0) for pair, sums in self.products.items()},
            invalid={slot: flags.take(rows) for slot, flags in self.invalid.items()},
        )


class Decoder:
    """Turns the fields of one tree's nodes into rows. Any thread may use it."""

    def __init__(self, levels: Sequence[Levels], shifts: dict[int, float]) -> None:
        self.levels = levels
        self.shifts = shifts  # by slot; one that is missing is taken from the first values seen
        self.text_keys: dict[int, Levels] = defaultdict(Levels)

    def rows(
        self, projection: Projection, values: Mapping[str, Values], size: int, root: bool
    ) -> NodeRows:
        """The node's own rows."""
        slots = list(projection.numbers)
        numbers = np.empty((size, len(slots)))
        missing, invalid = {}, {}
        for i, (slot, name) in enumerate(projection.numbers.items()):
            data, nulls = values[name]
            unusable = nulls
            if data.dtype == np.float64 and not (finite := np.isfinite(data)).all():
                unusable, nulls = ~finite, np.isnan(data)
                if (infinite := np.isinf(data)).any():
                    invalid[slot] = infinite
            np.subtract(data, self._shift(slot, data, unusable), out=numbers[:, i])
            if unusable is not None:
                numbers[unusable, i] = 0
            if nulls is not None and nulls.any():
                missing[slot] = nulls
        if projection.node.label in missing:
            unlabelled = missing.pop(projection.node.label) * np.int64(UNLABELLED)
            cell = values[SPLIT_MASK].data | unlabelled if SPLIT_MASK in values else unlabelled
            values = {**values, SPLIT_MASK: Values(cell)}
        blocks: list[FeatureBlock] = [_numbers(slots, numbers)] if slots else []
        blocks += [_nulls(f"nulls {slots[0]}", missing)] if missing else []
        rows = self.with_groups(projection, values, size, root, blocks, invalid=invalid)
        if (weight := projection.node.weight) is None:
            return rows
        reciprocals = values[projection.numbers[weight]].data
        return replace(rows, count=1 / np.nan_to_num(reciprocals, nan=1))

    def groups(
        self,
        projection: Projection,
        sql: ViewSql,
        values: Mapping[str, Values],
        size: int,
        root: bool,
    ) -> NodeRows:
        """The groups of a view. What it sums of the children's features is left to the caller."""
        count = values[COUNT].data
        blocks: list[FeatureBlock] = []
        invalid = {}
        for block, names in sql.sums.items():
            if block.child is None:
                for slot, name in zip(block.columns, names, strict=True):
                    if (infinite := np.isinf(values[name].data)).any():
                        invalid[slot] = infinite
                blocks.append(_numbers(block.columns, finite_sums(values, names) / count[:, None]))
        for name, slots in projection.patterns.items():
            if name in values and values[name].data.any():
                bits = {slot: values[name].data >> i & 1 == 1 for i, slot in enumerate(slots)}
                blocks.append(
                    _nulls(f"nulls {slots[0]}", {s: b for s, b in bits.items() if b.any()})
                )
        products = {(u.name, v.name): finite_sums(values, n) for (u, v), n in sql.products.items()}
        rows = self.with_groups(projection, values, size, root, blocks, invalid)
        return replace(rows, count=count, products=products)

    def with_groups(
        self,
        projection: Projection,
        values: Mapping[str, Values],
        size: int,
        root: bool,
        blocks: list[FeatureBlock],
        invalid: dict[int, Flags],
    ) -> NodeRows:
        """Rows with these numbers, and the categories, keys and cells among `values`."""
        for feature, name in projection.categories.items():
            if name in values:
                codes = self.levels[feature].codes(values[name], size)
                positions = np.arange(self.levels[feature].count)
                blocks.append(
                    OneHotBlock(f"category {feature}", feature, positions, codes).narrowed()
                )
        keys = {v: values[name] for v, name in projection.keys.items() if name in values}
        for variable, key in keys.items():
            if key.data.dtype == np.uint8:
                levels = self.text_keys[variable]
                codes = levels.known_codes(key, size) if root else levels.codes(key, size)
                keys[variable] = Values(codes, None if codes.all() else codes == 0)
        cell = values[SPLIT_MASK].data if SPLIT_MASK in values else None
        if cell is not None and not (projection.node.outer or cell.any()):
            cell = None
        return NodeRows(size, IndexedBlocks(blocks, size), keys, cell, invalid=invalid)

    def _shift(self, slot: int, data: NDArray[np.generic], unusable: Flags | None) -> float:
        if slot not in self.shifts:
            usable = data if unusable is None else data[~unusable]
            if not len(usable):
                return 0.0
            few = np.sort(usable[:: len(usable) // 1000 + 1])
            self.shifts.setdefault(slot, float(few[len(few) // 2]))
        return self.shifts[slot]


def finite_sums(values: Mapping[str, Values], names: Sequence[str]) -> Floats:
    """Sums side by side. A sum of nothing but NULLs is 0."""
    sums = np.column_stack([values[name].data for name in names])
    sums[~np.isfinite(sums)] = 0
    return sums


def _numbers(slots: Sequence[int], data: Floats) -> DenseBlock:
    return DenseBlock(
        f"numbers {slots[0]}", NUMBERS, np.array([value_position(s) for s in slots]), data
    )


def _nulls(name: str, missing: Mapping[int, Flags]) -> DenseBlock:
    positions = np.array([missing_position(slot) for slot in missing])
    return DenseBlock(
        name, NUMBERS, positions, np.column_stack(list(missing.values())).astype(float)
    )

"""From packed blocks to a node's values as they are, and from those to a factor."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Ints
from joinfit.engine.join.feature_blocks import NUMBERS, DenseBlock, FeatureBlock, OneHotBlock
from joinfit.engine.join.messages import Joined
from joinfit.engine.join.node_rows import Decoder, NodeRows
from joinfit.engine.join.reading import ScanContext
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import FeatureTable, Keep
from joinfit.planner.emit.projection import SPLIT_MASK, Projection
from joinfit.planner.holdout.split import UNLABELLED
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Values


class PlainDecoder(Decoder):
    """No number is shifted, so that it ties with a threshold just as it does in SQL.

    NULL is NaN, and NaN is infinity. A block's positions are slots.
    """

    def __init__(self, setting: ScanContext) -> None:
        super().__init__(setting.levels, {})
        features = setting.features
        self._class = len(features.categories) if features.target == "class" else None

    def rows(
        self, projection: Projection, values: Mapping[str, Values], size: int, root: bool
    ) -> NodeRows:
        roles = {0: "label", projection.node.weight: "weight"}
        slots: dict[str, list[int]] = {}
        for slot in projection.numbers:
            slots.setdefault(roles.get(slot, "numbers"), []).append(slot)
        blocks: list[FeatureBlock] = []
        for name, own in slots.items():
            numbers = np.empty((size, len(own)))
            for i, slot in enumerate(own):
                numbers[:, i], nulls = values[projection.numbers[slot]]
                if nulls is not None:
                    numbers[nulls, i] = np.nan
            blocks.append(DenseBlock(name, NUMBERS, np.array(own), numbers))
        rows = self.with_groups(projection, values, size, root, blocks, {})
        label = self._label(rows)
        if label is None or not (unlabelled := np.isnan(label)).any():
            return rows
        cell = unlabelled * np.int64(UNLABELLED) | (
            values[SPLIT_MASK].data if SPLIT_MASK in values else 0
        )
        return NodeRows(size, rows.own, rows.keys, cell)

    def factor(
        self, joined: Joined, entry: Ints, entries: int, below: Mapping[Node, Factor], keep: Keep
    ) -> Factor:
        """Its codes are those of `levels`, in the order that they were first seen."""
        rows = joined.rows
        dense = {block.name: block for block in rows.own.blocks if isinstance(block, DenseBlock)}
        coded = [
            b for b in rows.own.blocks if isinstance(b, OneHotBlock) and b.space != self._class
        ]
        codes = np.empty((rows.size, len(coded)), np.int32)
        for i, block in enumerate(coded):
            codes[:, i] = block.positions.take(block.data)
        numbers, label = dense.get("numbers"), self._label(rows)
        relation = FeatureTable(
            rows.size,
            tuple(numbers.positions.tolist()) if numbers else (),
            keep(numbers.data) if numbers else np.empty((rows.size, 0)),
            tuple(block.space for block in coded),
            keep(codes),
        )
        return Factor(
            relation,
            None if label is None else keep(label),
            keep(1 / dense["weight"].data[:, 0]) if "weight" in dense else None,
            entry,
            entries,
            tuple((below[child], keep(e.astype(np.int32))) for child, e in joined.entries.items()),
        )

    def _label(self, rows: NodeRows) -> NDArray[np.float64] | None:
        for block in rows.own.blocks:
            if isinstance(block, DenseBlock) and block.name == "label":
                return block.data[:, 0]
            if isinstance(block, OneHotBlock) and block.space == self._class:
                return np.where(block.positions, block.positions, np.nan).take(block.data)
        return None

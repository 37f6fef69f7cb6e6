"""Decode a node's rows with their values unchanged, and make factors of them.

A *node* is one relation of the join tree, and a *factor* holds its rows once they are joined to its
children (see `factor.py`). A *block* is a matrix of some features (see `join/feature_blocks.py`).
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.feature_blocks import NUMBERS, DenseBlock, FeatureBlock, OneHotBlock
from joinfit.engine.join.levels import NULL_CODE, Levels
from joinfit.engine.join.messages import Joined
from joinfit.engine.join.node_rows import Decoder, NodeRows, mark_unlabelled
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import FeatureTable, Keep
from joinfit.planner.emit.projection import SPLIT_MASK, Projection
from joinfit.planner.features.roles import Features
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Values

_LABEL, _WEIGHT, _FEATURES = "label", "weight", "features"  # the names of the dense blocks


def class_category(features: Features) -> int | None:
    """Return the index in `features.coded` of the label, if it is a class."""
    return len(features.categories) if features.target == "class" else None


class UnshiftedDecoder(Decoder):
    """A decoder that shifts no number, so that a value ties with a threshold as it does in SQL.

    NULL is NaN, and a real NaN arrives as infinity. There are no NULL flags, so the positions of a
    dense block are simply its columns.
    """

    def __init__(self, levels: Sequence[Levels], features: Features) -> None:
        super().__init__(levels, {})
        self._class = class_category(features)

    def rows(
        self, projection: Projection, fields: Mapping[str, Values], size: int, root: bool
    ) -> NodeRows:
        """Decode a node's rows, with the label and the weight in blocks of their own."""
        names = {0: _LABEL, projection.node.weight: _WEIGHT}
        columns_by_block = defaultdict(list)
        for column in projection.numbers:
            columns_by_block[names.get(column, _FEATURES)].append(column)
        blocks: list[FeatureBlock] = []
        for name, columns in columns_by_block.items():
            numbers = np.empty((size, len(columns)))
            for i, column in enumerate(columns):
                numbers[:, i], nulls = fields[projection.numbers[column]]
                if nulls is not None:
                    numbers[nulls, i] = np.nan
            blocks.append(DenseBlock(name, NUMBERS, np.array(columns), numbers))
        rows = self._node_rows(projection, fields, size, root, blocks, {})
        label = self._label(rows)
        if label is None:
            return rows
        unlabelled = np.isnan(label)
        if not unlabelled.any():
            return rows
        return replace(rows, split_mask=mark_unlabelled(fields, unlabelled)[SPLIT_MASK].data)

    def factor(
        self, joined: Joined, entry: Ints, entries: int, children: Mapping[Node, Factor], keep: Keep
    ) -> Factor:
        """Return some joined rows as a factor. Its codes have yet to be renumbered."""
        rows, blocks = joined.rows, joined.rows.features.blocks
        dense = {block.name: block for block in blocks if isinstance(block, DenseBlock)}
        categories = [b for b in blocks if isinstance(b, OneHotBlock) and b.space != self._class]
        codes = np.empty((rows.size, len(categories)), np.int32)
        for i, block in enumerate(categories):
            codes[:, i] = block.positions.take(block.data)
        numbers, label = dense.get(_FEATURES), self._label(rows)
        table = FeatureTable(
            rows.size,
            tuple(numbers.positions.tolist()) if numbers else (),
            keep(numbers.data) if numbers else np.empty((rows.size, 0)),
            tuple(block.space for block in categories),
            keep(codes),
        )
        return Factor(
            table,
            label=None if label is None else keep(label),
            # The weight's column holds its reciprocal.
            weights=keep(1 / dense[_WEIGHT].data[:, 0]) if _WEIGHT in dense else None,
            entry=entry,
            entries=entries,
            children=tuple(
                (children[child], keep(matched.astype(np.int32)))
                for child, matched in joined.entries.items()
            ),
        )

    def _label(self, rows: NodeRows) -> Floats | None:
        """Return the label if this node has it: a number or a class's code, with NaN for NULL."""
        for block in rows.features.blocks:
            if isinstance(block, DenseBlock) and block.name == _LABEL:
                return block.data[:, 0]
            if isinstance(block, OneHotBlock) and block.space == self._class:
                codes = np.where(block.positions == NULL_CODE, np.nan, block.positions)
                return codes.take(block.data)
        return None

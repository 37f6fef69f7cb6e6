"""Score a join's rows by a forest: flatten a block of them, and pass it to the compiled kernel.

A split on a category lists some levels, its *members*. The kernel knows a level by its *code*: the
levels that any split lists have the codes 1, 2... and all others have 0 (see `form.py`).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import FeatureTable
from joinfit.engine.scoring.forms.forest._traversal import NODE, add_leaves
from joinfit.engine.scoring.forms.protocol import RowScorer

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.forest.form import Forest

_BLOCK_VALUES = 1 << 17  # of the joined rows that are flattened at a time
# A split that would need more bits than this for each member searches its members instead.
_MAX_BITS_PER_MEMBER = 512
# Splits on numbers share the bitmap's first byte, and a number's code is 1 for NULL. From bit 0 the
# answers to the codes 0 and 1 are no and no. From bit 1 they are no and yes: NULL goes right.
_NUMBER_BITS = 0b100


def scorer(forest: Forest) -> RowScorer:
    """Return a function that scores rows, with the forest laid out once for the kernel."""
    used_numbers = np.unique(forest.feature[forest.feature > 0]).tolist()
    # By category: each level's code. The last entry, 0, serves later levels and unseen ones.
    code_tables = {}
    for category, levels in forest.split_levels.items():
        code_tables[category] = np.zeros(levels.max(initial=0) + 2, np.int32)
        code_tables[category][levels] = np.arange(1, len(levels) + 1)
    kernel = _bind_kernel(forest, used_numbers)

    def score_block(rows: FeatureTable, block: slice, shape: tuple[int, int], out: Floats) -> None:
        if rows.links:
            indices = np.arange(block.start, block.stop, dtype=np.int32)
            numbers = np.zeros((len(indices), shape[0]))
            levels = np.zeros((len(indices), shape[1]), np.int32)
            rows.gather(indices, numbers, levels)
            number_columns, level_columns = used_numbers, list(code_tables)
        else:
            numbers, levels = rows.numbers[block], rows.codes[block]
            number_columns = list(map(rows.number_columns.index, used_numbers))
            level_columns = list(map(rows.categories.index, code_tables))
        codes = np.empty((len(code_tables), len(numbers)), np.int32)
        for row, table, column in zip(codes, code_tables.values(), level_columns, strict=True):
            row[:] = table.take(levels[:, column].clip(max=len(table) - 1))
        kernel(numbers, np.array(number_columns, np.int64), codes, out)

    def score(rows: FeatureTable) -> Floats:
        shape = _flat_shape(rows)
        block_rows = max(_BLOCK_VALUES // sum(shape), 1)
        scores = np.tile(np.asarray(forest.base, float), (rows.size, 1))
        for start in range(0, rows.size, block_rows):
            block = slice(start, min(start + block_rows, rows.size))
            score_block(rows, block, shape, scores[block])
        return scores

    return score


def _flat_shape(rows: FeatureTable) -> tuple[int, int]:
    """Return how many columns of numbers, and of levels, a flattened row needs."""
    tables = list(rows.walk())
    last_number = max(max(table.number_columns, default=0) for table in tables)
    last_category = max(max(table.categories, default=0) for table in tables)
    return last_number + 1, last_category + 1


def _bind_kernel(forest: Forest, used_numbers: list[int]) -> Callable[..., None]:
    """Return `add_leaves` with the forest's arguments bound, laid out as _traversal.pyx says."""
    feature, is_leaf = forest.feature, forest.is_leaf
    nodes = np.zeros(len(feature), NODE)
    nodes["threshold"] = np.where(feature > 0, forest.threshold, np.inf)
    nodes["column"] = np.searchsorted(used_numbers, feature)
    code_counts = np.zeros(len(nodes), np.int64)
    for column, (category, levels) in enumerate(forest.split_levels.items(), len(used_numbers)):
        splits = feature == ~category
        nodes["column"][splits], code_counts[splits] = column, len(levels) + 1
    nodes["column"][is_leaf] = len(used_numbers) + len(forest.split_levels)  # which holds zeros
    nodes["bits"], bitmap = _member_bitmap(forest, code_counts)

    order = is_leaf.argsort(kind="stable")  # the splits come first
    renumbered = np.empty(len(order), np.int32)
    renumbered[order] = np.arange(len(order))
    nodes["children"] = renumbered[forest.children_by_answer()]
    return partial(
        add_leaves,
        nodes.take(order),
        int(np.count_nonzero(~is_leaf)),
        bitmap,
        np.ascontiguousarray(forest.starts, np.int64),
        forest.member_codes,
        renumbered[forest.roots],
        np.ascontiguousarray(forest.first, np.int32),
        np.ascontiguousarray(forest.values[is_leaf], float),
    )


def _member_bitmap(forest: Forest, code_counts: Ints) -> tuple[Ints, NDArray[np.uint8]]:
    """Return where each node's bits start, and a bitmap with a bit set for each member's code."""
    too_sparse = code_counts > _MAX_BITS_PER_MEMBER * np.diff(forest.starts)
    widths = np.where(too_sparse, 0, code_counts)
    ends = 8 + widths.cumsum()
    starts = np.select(
        [widths > 0, forest.feature < 0],
        [ends - widths, ~np.arange(len(widths))],
        (~forest.default_left).astype(np.int64),
    )
    bitmap = np.zeros(ends.max(initial=0) // 8 + 1, np.uint8)
    bitmap[0] = _NUMBER_BITS
    nodes = forest.member_nodes
    set_bits = (starts[nodes] + forest.member_codes)[widths[nodes] > 0]
    np.bitwise_or.at(bitmap, set_bits >> 3, (1 << (set_bits & 7)).astype(np.uint8))
    return starts, bitmap

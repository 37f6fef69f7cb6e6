"""Score a large forest in SQL by first answering all its splits at once, as a bitmap for each row.

Nested CASEs take some 500 bytes for each split, so a large forest's miss the processor's cache at
every test. Here a split takes one bit and two integers. The bits of one feature's splits lie
together, and depend only on that feature's value, so a row's are one slice of a constant.

A node's *state* is the position of its bit. One step down a tree is then
`children[state][get_bit(answers, state)]`, and each step of all the trees is one sub-select.

A split's *answer* says whether the number is over its threshold, or whether the level is one of its
*members*, the levels that it lists.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Ints
from joinfit.engine.scoring.sql.expressions import array, constant
from joinfit.engine.scoring.sql.subqueries import NestedSelect

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.forest.form import Forest

_MAX_DEPTH = 32  # every row takes as many steps as the deepest leaf needs
_MAX_STEPS_WITH_JIT, _MAX_STEPS_WITHOUT_JIT = 4000, 40_000  # it takes 4 ms to compile each
_MAX_TREES = 1000  # each is a column
_MAX_BITS = 1 << 27


class _FeatureAnswers(NamedTuple):
    """The answers to one feature's splits, for every value that the feature can have."""

    bits: Ints  # of each split, within a row's slice
    table: NDArray[np.uint8]  # a row's slice is `table.shape[1]` of these bytes
    start: str  # SQL for where a row's slice starts in the flattened table, from 1


def can_score(forest: Forest, jit: bool) -> bool:
    """Return whether the forest is within the limits of this method."""
    depth, trees = len(forest.nodes_by_depth) - 1, len(forest.roots)
    steps = trees * (depth + forest.leaf_width)
    bits = sum(
        (len(levels) + 1) * int((forest.feature == ~category).sum())
        for category, levels in forest.split_levels.items()
    )
    max_steps = _MAX_STEPS_WITH_JIT if jit else _MAX_STEPS_WITHOUT_JIT
    return (
        0 < depth <= _MAX_DEPTH and trees <= _MAX_TREES and steps <= max_steps and bits <= _MAX_BITS
    )


def leaf_values(forest: Forest, select: NestedSelect, where: str) -> list[list[str]]:
    """Nest the steps in `select`, and return an expression for each tree and each leaf value."""
    states, slices, bit_count = np.zeros(len(forest.feature), np.int64), [], 0
    for feature in np.unique(forest.feature[~forest.is_leaf]).tolist():
        splits = np.flatnonzero(forest.feature == feature)
        if feature > 0:
            answers = _number_answers(forest, feature, splits)
        else:
            answers = _category_answers(forest, ~feature, splits)
        byte_count = answers.table.shape[1]
        slices.append(f"substr({_bytea(answers.table)}, {answers.start}, {byte_count})")
        states[splits] = bit_count + answers.bits
        bit_count += 8 * byte_count

    # Leaves have the states after the splits'. One that is reached before the last step acts as a
    # split that leads to itself, so it too needs a bit and children.
    by_depth = forest.nodes_by_depth
    leaves = np.concatenate([nodes[forest.is_leaf[nodes]] for nodes in by_depth])
    states[leaves] = bit_count + np.arange(len(leaves))
    early_leaves = len(leaves) - len(by_depth[-1])
    slices.append(_bytea(np.zeros(early_leaves // 8 + 1, np.uint8)))
    children = np.zeros((bit_count + early_leaves, 2), np.int32)
    stepped_from = np.concatenate(by_depth[:-1])
    children[states[stepped_from]] = states[forest.children_by_answer()[stepped_from]]

    # As columns, the arrays are written once and passed on by reference.
    values = {f"v{k}": array(column, bit_count) for k, column in enumerate(forest.values[leaves].T)}
    tables = {"answers": _concatenated(slices), "children": array(children, 0)} | values
    passed_on = {name: name for name in select.nest(tables, where)}

    def nested(expressions: list[str]) -> list[str]:
        columns = {f"t{tree}": sql for tree, sql in enumerate(expressions)}
        select.nest(passed_on | columns)
        return list(columns)

    current = [_step(constant(state)) for state in states[forest.roots]]
    for _ in range(len(by_depth) - 2):
        current = list(map(_step, nested(current)))
    if len(values) > 1:  # or the last step would be taken again for each value
        current = nested(current)
    return [[f"{name}[{state}]" for name in values] for state in current]


def _step(state: str) -> str:
    return f"children[{state}][get_bit(answers, {state})]"


def _number_answers(forest: Forest, number: int, splits: Ints) -> _FeatureAnswers:
    """Tabulate the answers of the splits on one number.

    In order of threshold, a number's answers are some ones followed by zeros.
    So the table has a row of ones and then a row of zeros, and the slice slides across the two.
    Each threshold starts on a new byte, so that it can slide by bytes. A third row is for NULL.
    """
    thresholds, ranks, counts = np.unique(
        forest.threshold[splits], return_inverse=True, return_counts=True
    )
    byte_starts = np.append(0, ((counts + 7) // 8).cumsum())
    padding_before = 8 * byte_starts[:-1] - (counts.cumsum() - counts)
    bits = ranks.argsort(kind="stable").argsort() + padding_before[ranks]
    width = int(byte_starts[-1])
    table = np.zeros((3, 8 * width), bool)
    table[0] = True
    table[2, bits] = ~forest.default_left[splits]
    # x is over a threshold just when it reaches the next float, which is what width_bucket counts.
    with np.errstate(over="ignore"):
        exceeded = f"width_bucket(x{number}, {array(np.nextafter(thresholds, np.inf))})"
    slice_starts = array((width + 1 - byte_starts).astype(np.int32), 0)
    start = f"coalesce({slice_starts}[{exceeded}], {2 * width + 1})"
    return _FeatureAnswers(bits, np.packbits(table, axis=1, bitorder="little"), start)


def _category_answers(forest: Forest, category: int, splits: Ints) -> _FeatureAnswers:
    """Tabulate the answers of the splits on one category.

    The table has a row for each level's code, with a bit set for each split that lists that level.
    """
    in_category = forest.feature[forest.member_nodes] == ~category
    codes = forest.member_codes[in_category]
    table = np.zeros((codes.max(initial=0) + 1, len(splits)), bool)
    table[codes, splits.searchsorted(forest.member_nodes[in_category])] = True
    packed = np.packbits(table, axis=1, bitorder="little")
    return _FeatureAnswers(np.arange(len(splits)), packed, f"p{category} * {packed.shape[1]} + 1")


def _concatenated(slices: list[str]) -> str:
    """Concatenate the expressions in pairs, since each concatenation copies its operands."""
    while len(slices) > 1:
        slices = [f"({' || '.join(slices[i : i + 2])})" for i in range(0, len(slices), 2)]
    return slices[0]


def _bytea(values: NDArray[np.uint8]) -> str:
    return f"decode('{values.tobytes().hex()}', 'hex')"

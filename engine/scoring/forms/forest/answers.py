"""A forest whose splits are all answered at once, as a row's string of bits.

Nested CASEs take some 500 bytes for each split, so a large forest's miss the processor's cache at
every test. Here a split takes a bit and two integers. A feature's splits lie together, so their
answers are one slice of a constant, and a step through a tree is one subscript.
"""

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Ints
from joinfit.engine.scoring.forms.forest.form import LEAF, Forest
from joinfit.engine.scoring.sql.expressions import array, constant
from joinfit.engine.scoring.sql.layers import Layers

_MOST_DEPTH = 32  # every row takes as many steps as the deepest leaf needs
_MOST_STEPS_WITH_JIT, _MOST_STEPS_WITHOUT_JIT = 4000, 40_000  # it takes 4 ms to compile each
_MOST_TREES = 1000  # each is a column
_MOST_BITS = 1 << 27


def fits(forest: Forest, jit: bool) -> bool:
    depth, trees = len(forest.tiers) - 1, len(forest.roots)
    listed = forest.listed_levels.items()
    bits = sum((len(own) + 1) * int((forest.feature == ~c).sum()) for c, own in listed)
    steps = trees * (depth + forest.values.shape[1])
    short = steps <= (_MOST_STEPS_WITH_JIT if jit else _MOST_STEPS_WITHOUT_JIT)
    return short and 0 < depth <= _MOST_DEPTH and trees <= _MOST_TREES and bits <= _MOST_BITS


def leaves(forest: Forest, layers: Layers, where: str) -> list[list[str]]:
    """An expression for each tree and each of its outputs, over the layers that this adds."""
    states, slices, size = np.zeros(len(forest.feature), np.int64), [], 0
    for feature in np.unique(forest.feature[forest.feature != LEAF]).tolist():
        own = np.flatnonzero(forest.feature == feature)
        places, rows, start = (_of_number if feature > 0 else _of_category)(forest, feature, own)
        slices.append(f"substr({_bytes(rows)}, {start}, {rows.shape[1]})")
        states[own], size = size + places, size + 8 * rows.shape[1]

    # A leaf that is reached before the last step is a split that leads to itself.
    tiers = forest.tiers
    ends = np.concatenate([tier[forest.feature[tier] == LEAF] for tier in tiers])
    states[ends], early = size + np.arange(len(ends)), len(ends) - len(tiers[-1])
    slices.append(_bytes(np.zeros(early // 8 + 1, np.uint8)))
    children, asked = np.zeros((size + early, 2), np.int32), np.concatenate(tiers[:-1])
    children[states[asked]] = states[forest.ways()[asked]]

    while len(slices) > 1:  # each concatenation copies
        slices = [f"({' || '.join(slices[i : i + 2])})" for i in range(0, len(slices), 2)]
    # As columns, the arrays are written once and passed by reference.
    tables = {"answers": slices[0], "children": array(children, 0)}
    outputs = {f"v{k}": array(own, size) for k, own in enumerate(forest.values[ends].T)}
    carried = {name: name for name in layers.add(tables | outputs, where)}
    at = list(map(constant, states[forest.roots]))
    for _ in tiers[2:]:
        at = layers.add(carried | {f"t{t}": _step(s) for t, s in enumerate(at)})[len(carried) :]
    at = list(map(_step, at))
    if len(outputs) > 1:
        at = layers.add(carried | {f"t{t}": s for t, s in enumerate(at)})[len(carried) :]
    return [[f"{name}[{state}]" for name in outputs] for state in at]


def _step(state: str) -> str:
    return f"children[{state}][get_bit(answers, {state})]"


def _of_number(forest: Forest, slot: int, splits: Ints) -> tuple[Ints, NDArray[np.uint8], str]:
    """Each split's bit, rows of bytes, and where among those a row's answers start.

    By their thresholds the answers are ones and then zeros. Each threshold starts on a new byte.
    """
    cuts, ranks, counts = np.unique(
        forest.threshold[splits], return_inverse=True, return_counts=True
    )
    starts = np.append(0, ((counts + 7) // 8).cumsum())
    places = (
        ranks.argsort(kind="stable").argsort() + (8 * starts[:-1] - counts.cumsum() + counts)[ranks]
    )
    width = int(starts[-1])
    rows = np.zeros((3, 8 * width), bool)
    rows[0], rows[2, places] = True, ~forest.default_left[splits]
    # x is over a threshold just when it reaches the next float, which is how width_bucket asks.
    with np.errstate(over="ignore"):
        over = f"width_bucket(x{slot}, {array(np.nextafter(cuts, np.inf))})"
    start = f"coalesce({array((width + 1 - starts).astype(np.int32), 0)}[{over}], {2 * width + 1})"
    return places, np.packbits(rows, axis=1, bitorder="little"), start


def _of_category(forest: Forest, feature: int, splits: Ints) -> tuple[Ints, NDArray[np.uint8], str]:
    """As `_of_number`, with a row of bytes for each code."""
    own = forest.feature[forest.owners] == feature
    codes, places = forest.member_codes[own], splits.searchsorted(forest.owners[own])
    rows = np.zeros((codes.max(initial=0) + 1, len(splits)), bool)
    rows[codes, places] = True
    packed = np.packbits(rows, axis=1, bitorder="little")
    return np.arange(len(splits)), packed, f"p{~feature} * {packed.shape[1]} + 1"


def _bytes(values: NDArray[np.uint8]) -> str:
    return f"decode('{values.tobytes().hex()}', 'hex')"

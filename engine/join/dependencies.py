"""Functional dependencies among categories, found on the rows that the client holds anyway."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.join.feature_blocks import IndexedBlocks, OneHotBlock

_FIRST_LOOK = 2000  # rows; most pairs are ruled out by these


@dataclass(frozen=True)
class Dependency:
    """In every row of the join, the level of `determinant` gives that of `determined`."""

    determinant: int
    determined: int
    levels: tuple[Ints, Ints]  # that go together


def find_dependencies(
    sides: Iterable[IndexedBlocks], known: Sequence[Dependency]
) -> list[Dependency]:
    """Those that hold among these sides' rows, of categories that none determines so far.

    Of a chain, the last link comes first.
    """
    taken = {dependency.determined for dependency in known}
    placed = [
        (side, block)
        for side in sides
        for block in side.blocks
        if isinstance(block, OneHotBlock) and block.space not in taken
    ]
    placed.sort(key=lambda each: -len(np.flatnonzero(np.bincount(each[1].data))))
    found: list[Dependency] = []
    for i, (b, v) in enumerate(placed):
        for a, u in reversed(placed[:i]):
            if _mapping(a, u, b, v, _FIRST_LOOK) and (levels := _mapping(a, u, b, v, None)):
                found.append(Dependency(u.space, v.space, levels))
                break
    return found[::-1]


def _mapping(
    a: IndexedBlocks, u: OneHotBlock, b: IndexedBlocks, v: OneHotBlock, rows: int | None
) -> tuple[Ints, Ints] | None:
    left, right = a.codes(u, slice(rows)), b.codes(v, slice(rows))
    image = np.full(u.width, -1)
    image[left] = right
    if not np.array_equal(image.take(left), right):
        return None
    seen = np.flatnonzero(image >= 0)
    return u.positions[seen], v.positions[image[seen]]

"""Find functional dependencies among categories, such as that a city determines its country.

A determined category need not be summed, because its sums follow from those of its determinant.
Dependencies are looked for only in the rows that the client holds anyway, so they cost no SQL.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from joinfit.engine.arrays import Flags, Ints
from joinfit.engine.join.feature_blocks import IndexedBlocks, OneHotBlock

_FIRST_LOOK = 2000  # rows; most pairs are ruled out by these

_Category = tuple[IndexedBlocks, OneHotBlock]


@dataclass(frozen=True)
class Dependency:
    """In every row of the join, the level of `determinant` fixes that of `determined`."""

    determinant: int
    determined: int
    # The pairs of codes that occur together.
    determinant_codes: Ints
    determined_codes: Ints


def find_dependencies(
    features: Iterable[IndexedBlocks], known: Sequence[Dependency]
) -> list[Dependency]:
    """Return the dependencies in some rows, among the categories that none so far determines.

    The last link of a chain comes first: city → country is listed before store → city.
    """
    already_determined = determined_categories(known)
    categories = [
        (indexed, block)
        for indexed in features
        for block in indexed.blocks
        if isinstance(block, OneHotBlock) and block.space not in already_determined
    ]
    # A determinant has at least as many levels as what it determines.
    categories.sort(key=lambda category: -np.count_nonzero(np.bincount(category[1].data)))
    found = []
    for i, determined in enumerate(categories):
        for determinant in reversed(categories[:i]):
            if _dependency(determinant, determined, slice(_FIRST_LOOK)) is None:
                continue
            dependency = _dependency(determinant, determined, slice(None))
            if dependency is not None:
                found.append(dependency)
                break
    return found[::-1]


def determined_categories(dependencies: Iterable[Dependency]) -> set[int]:
    """Return the categories that need not be summed."""
    return {dependency.determined for dependency in dependencies}


def mark_determined_levels(used: Sequence[Flags], dependencies: Sequence[Dependency]) -> None:
    """Complete `used`, which has a flag for each code of each category that was summed."""
    for dependency in reversed(dependencies):
        pair_is_used = used[dependency.determinant][dependency.determinant_codes]
        used[dependency.determined][dependency.determined_codes[pair_is_used]] = True


def _dependency(determinant: _Category, determined: _Category, rows: slice) -> Dependency | None:
    """Return the dependency between two categories, if it holds in these rows."""
    (left_rows, left), (right_rows, right) = determinant, determined
    left_codes, right_codes = left_rows.codes(left, rows), right_rows.codes(right, rows)
    image = np.full(left.width, -1)  # for each code on the left, a code that it has on the right
    image[left_codes] = right_codes
    if not np.array_equal(image.take(left_codes), right_codes):
        return None
    seen = np.flatnonzero(image >= 0)
    return Dependency(left.space, right.space, left.positions[seen], right.positions[image[seen]])

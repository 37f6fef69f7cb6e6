"""The two operations of the elimination: summing rows' monomials, and summing their products.

Each has a Cython loop over the rows, and a route through BLAS for when groups are large and
monomials are many.

`elimination.py` states the method. A *tile* is a range of the left monomials times a range of the
right ones, given as (left start, left stop, right start, right stop).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import compact, scatter_rows
from joinfit.engine.join.monomials._kernels import add_powers, add_products, list_powers, sort_by
from joinfit.engine.join.monomials.basis import Powers
from joinfit.engine.join.monomials.keyed_sums import RowGroups
from joinfit.engine.join.monomials.space import MonomialSpace

WIDE = 200  # monomials: with fewer, a loop is as quick as BLAS
_LARGE_GROUP, _LARGE_WORK = 16, 50_000  # rows, and rows times monomials
_CHUNK = 1 << 21  # values that are computed at a time
_WASTE = 6  # BLAS may multiply this many zeros for each value
# The rows of one call to BLAS are few enough to stay in the cache, but enough to repay adding up
# their products.
_CHUNKS_IN_CACHE, _MIN_GRAM_ROWS, _AMPLE_GRAM_ROWS = 16, 256, 512


@dataclass(frozen=True)
class LazyRows:
    """A (size, width) matrix whose rows are computed only when they are asked for."""

    size: int
    width: int
    take: Callable[[Ints], Floats]


def sum_powers(
    space: MonomialSpace,
    powers: Powers,
    degree: int,
    data: Floats,
    weights: Floats | None,
    groups: RowGroups,
) -> Floats:
    """Return each group's weighted sums of the monomials of its rows, up to a degree.

    `data` has shape (rows, variables), and the result (groups, monomials).
    """
    width = powers.ends[degree]
    space.check(groups.count * width)
    out = np.zeros((groups.count, width))
    looped_rows = None  # all of them
    if width >= WIDE and degree > 1:
        order, starts = sort_by(groups.numbers, groups.count)
        sizes = np.diff(starts)
        large = sizes >= max(_LARGE_GROUP, _LARGE_WORK // width)
        looped_rows = order[np.repeat(~large, sizes)]
        root_weights = None if weights is None else np.sqrt(weights)
        for group in np.flatnonzero(large).tolist():
            rows = order[starts[group] : starts[group + 1]]
            out[group] = _sum_powers_in_blas(space, powers, degree, data, root_weights, rows)
    add_powers(out, groups.numbers, data, looped_rows, weights, *powers.steps(degree))
    return out


def _sum_powers_in_blas(
    space: MonomialSpace,
    powers: Powers,
    degree: int,
    data: Floats,
    root_weights: Floats | None,
    rows: Ints,
) -> Floats:
    """Sum the monomials of some rows as products of two halves, each weighted by √w."""
    halves = space.half_degree_products(powers, degree)
    in_cache = _CHUNK // _CHUNKS_IN_CACHE // len(halves.left.codes)
    step = max(in_cache, _MIN_GRAM_ROWS, min(len(halves.right.codes), _AMPLE_GRAM_ROWS))
    sums = np.zeros(halves.size)
    for start in range(0, len(rows), step):
        space.check_cancelled()
        batch = rows[start : start + step]
        left = right = list_powers(
            data, batch, root_weights, halves.left.parents, halves.left.factors
        )
        if degree % 2:
            right = list_powers(
                data, batch, root_weights, halves.right.parents, halves.right.factors
            )
        halves.add(sums, left, right)
    return sums.take(halves.product_of_monomial)


def sum_products(
    space: MonomialSpace,
    tiles: Ints,
    left: Floats,
    right: LazyRows,
    pairs: tuple[Ints, Ints],
    groups: RowGroups,
) -> Floats:
    """Return each group's sum of left[i] ⊗ right[j], over the pairs (i, j) in the group.

    Only the products in `tiles` are made (see `ProductBasis`). The result has shape (groups,
    products).
    """
    left_starts, left_stops, right_starts, right_stops = tiles.T
    width = int(((left_stops - left_starts) * (right_stops - right_starts)).sum())
    space.check(groups.count * width)
    out = np.zeros((groups.count, width))
    right_rows, used = compact(pairs[1], right.size)
    left_width = int(left_stops.max())
    # BLAS needs a row of `left` for every group and every row of `right`, even if it is all zeros.
    use_blas = width >= max(WIDE, _WASTE * left_width) and groups.count * len(used) <= _WASTE * len(
        right_rows
    )
    values_per_row = max(right.width, groups.count * left_width) if use_blas else right.width
    step = max(_CHUNK // values_per_row, 1)
    for start, chunk_pairs in _pairs_by_chunk(right_rows, len(used), step):
        space.check_cancelled()
        chunk = right.take(used[start : start + step])
        target, in_left, in_chunk = (
            groups.numbers[chunk_pairs],
            pairs[0][chunk_pairs],
            right_rows[chunk_pairs] - start,
        )
        if use_blas:
            dense = np.zeros((len(chunk) * groups.count, left_width))
            scatter_rows(dense, in_chunk * groups.count + target, None, left, in_left)
            _add_products_in_blas(out, dense.reshape(len(chunk), groups.count, -1), chunk, tiles)
        else:
            add_products(out, target, left, in_left, chunk, in_chunk, tiles)
    return out


def _pairs_by_chunk(right_rows: Ints, count: int, step: int) -> Iterator[tuple[int, Ints | slice]]:
    """Yield the start of each chunk of `step` right rows, with the pairs that use those rows."""
    if step >= count:
        yield 0, slice(None)
        return
    order, starts = sort_by(right_rows // step, ceil(count / step))
    for chunk, (start, stop) in enumerate(pairwise(starts.tolist())):
        yield chunk * step, order[start:stop]


def _add_products_in_blas(out: Floats, left: Floats, right: Floats, tiles: Ints) -> None:
    """Add Σⱼ left[j, g] ⊗ right[j] to out[g], for `left` of shape (len(right), groups, width)."""
    offset = 0
    for left_start, left_stop, right_start, right_stop in tiles.tolist():
        left_tile, right_tile = left[:, :, left_start:left_stop], right[:, right_start:right_stop]
        tile = np.tensordot(left_tile, right_tile, (0, 0))
        _, left_width, right_width = tile.shape
        if left_width > right_width:
            tile = tile.swapaxes(1, 2)  # the longer side runs fastest
        width = left_width * right_width
        out[:, offset : offset + width] += tile.reshape(-1, width)
        offset += width

"""Summing the monomials of rows, and the products of two tables: in BLAS where groups are large."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import compact, scatter_rows
from joinfit.engine.join.monomials._kernels import add_powers, add_products, list_powers, sort_by
from joinfit.engine.join.monomials.basis import Powers
from joinfit.engine.join.monomials.pieces import Grouping
from joinfit.engine.join.monomials.space import MonomialSpace

WIDE = 200  # monomials: with fewer, a loop is as quick as BLAS
_LARGE_GROUP, _LARGE_WORK = 16, 50_000  # rows, and rows times monomials
_CHUNK = 1 << 21  # values that are listed at a time
_WASTE = 6  # BLAS may multiply so many zeros for each value


def sum_powers(
    ring: MonomialSpace,
    powers: Powers,
    degree: int,
    data: Floats,
    weights: Floats | None,
    groups: Grouping,
) -> Floats:
    """For each group of rows, the weighted sums of their monomials up to a degree."""
    width = powers.ends[degree]
    ring.check(groups.count * width)
    out, rest = np.zeros((groups.count, width)), None
    if width >= WIDE and degree > 1:
        order, starts = sort_by(groups.numbers, groups.count)
        sizes = np.diff(starts)
        large = sizes >= max(_LARGE_GROUP, _LARGE_WORK // width)
        rest = order[np.repeat(~large, sizes)]
        roots = None if weights is None else np.sqrt(weights)
        for group in np.flatnonzero(large).tolist():
            rows = order[starts[group] : starts[group + 1]]
            out[group] = _by_halves(ring, powers, degree, data, roots, rows)
    add_powers(out, groups.numbers, data, rest, weights, *powers.steps(degree))
    return out


def _by_halves(
    ring: MonomialSpace, powers: Powers, degree: int, data: Floats, roots: Floats | None, rows: Ints
) -> Floats:
    halves = ring.halves(powers, degree)
    first, second = halves.left, halves.right
    # Few enough to stay in the cache, but enough to repay adding up their products.
    step = max(_CHUNK // 16 // len(first.codes), 256, min(len(second.codes), 512))
    sums = np.zeros(halves.size)
    for start in range(0, len(rows), step):
        ring.check_cancelled()
        own = rows[start : start + step]
        left = right = list_powers(data, own, roots, first.parents, first.factors)
        if degree % 2:
            right = list_powers(data, own, roots, second.parents, second.factors)
        halves.add(sums, left, right)
    return sums.take(halves.picks)


@dataclass(frozen=True)
class Operand:
    """Rows of monomials, which are listed only when they are asked for."""

    size: int
    width: int
    listed: Callable[[Ints], Floats]


def sum_products(
    ring: MonomialSpace,
    tiles: Ints,
    left: Floats,
    right: Operand,
    pairs: tuple[Ints, Ints],
    groups: Grouping,
) -> Floats:
    """For each group of pairs of rows, the sums of their products as `tiles` lays them out."""
    widths = (tiles[:, 1] - tiles[:, 0]) * (tiles[:, 3] - tiles[:, 2])
    ring.check(groups.count * int(widths.sum()))
    out = np.zeros((groups.count, widths.sum()))
    right_rows, used = compact(pairs[1], right.size)
    left_width = int(tiles[:, 1].max())
    dense = out.shape[1] >= WIDE and out.shape[1] >= _WASTE * left_width
    dense = dense and groups.count * len(used) <= _WASTE * len(right_rows)
    step = max(_CHUNK // max(right.width, dense * groups.count * left_width), 1)
    for start, own in _chunks(right_rows, len(used), step):
        ring.check_cancelled()
        listed = right.listed(used[start : start + step])
        target, first, second = groups.numbers[own], pairs[0][own], right_rows[own] - start
        if dense:
            spread = np.zeros((len(listed) * groups.count, left_width))
            scatter_rows(spread, second * groups.count + target, None, left, first)
            _contract(out, spread.reshape(len(listed), groups.count, -1), listed, tiles)
        else:
            add_products(out, target, left, first, listed, second, tiles)
    return out


def _chunks(rows: Ints, count: int, step: int) -> Iterator[tuple[int, Ints | slice]]:
    """The places of `rows`, for each range of `step` of their values."""
    if step >= count:
        yield 0, slice(None)
        return
    order, starts = sort_by(rows // step, -(-count // step))
    for chunk, (start, stop) in enumerate(pairwise(starts.tolist())):
        yield chunk * step, order[start:stop]


def _contract(out: Floats, left: Floats, right: Floats, tiles: Ints) -> None:
    """`left` has a row of monomials for each row of `right` and each group."""
    at = 0
    for a, b, c, d in tiles.tolist():
        tile = np.tensordot(left[:, :, a:b], right[:, c:d], (0, 0))
        width = (b - a) * (d - c)
        out[:, at : at + width] += (tile.swapaxes(1, 2) if b - a > d - c else tile).reshape(
            -1, width
        )
        at += width

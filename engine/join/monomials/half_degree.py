"""Sum monomials with BLAS, as the products of monomials of half the degree.

Every monomial of degree d or less is the product of one up to degree ⌈d/2⌉ and one up to ⌊d/2⌋. If
L (rows, p) and R (rows, q) hold those two short lists for some rows, every sum that is wanted is an
entry of LᵀR, of shape (p, q).

Most monomials are in LᵀR several times. With its factors in order, a monomial has just one split
into a first and a second half. So long lists are multiplied in *bands*: the columns of L that end
in some variables, by only the columns of R that begin with one of those or a later one.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.monomials.basis import Powers

_BAND = 200  # monomials: fewer would not keep BLAS busy
_FEWEST_BANDS = 4  # with fewer, one symmetric product is as quick


class HalfDegreeProducts:
    """The bands of LᵀR, flattened end to end, and where each monomial is among them."""

    def __init__(self, powers: Powers, degree: int, degree_of: Callable[[int], int]) -> None:
        self.left = _half(powers, (degree + 1) // 2, degree_of)
        self.right = _half(powers, degree // 2, degree_of)
        variables = sorted(powers.variables, key=degree_of, reverse=True)  # the label fills a half
        self._bands = _bands(self.left, self.right, variables)
        self.size = 0  # the products in all the bands
        products = np.empty(len(powers.codes) + 1, np.int64)  # the last takes the unwanted ones
        for left_columns, right_columns in self._bands:
            codes = (self.left.codes[left_columns, None] + self.right.codes[right_columns]).ravel()
            products[powers.find(codes)] = np.arange(self.size, self.size + len(codes))
            self.size += len(codes)
        self.product_of_monomial = products[: powers.ends[degree]]

    def add(self, products: Floats, left: Floats, right: Floats) -> None:
        """Add the bands of leftᵀ right to `products`, of shape (size,)."""
        offset = 0
        for left_columns, right_columns in self._bands:
            band = (left[:, left_columns].T @ right[:, right_columns]).ravel()
            products[offset : offset + len(band)] += band
            offset += len(band)


def _half(powers: Powers, degree: int, degree_of: Callable[[int], int]) -> Powers:
    return Powers.of({v: min(degree_of(v), degree) for v in powers.variables}, degree)


def _bands(
    left: Powers, right: Powers, variables: list[int]
) -> list[tuple[Ints | slice, Ints | slice]]:
    """Return the columns of L and of R in each band, for an order of the variables."""
    count = len(left.codes) // _BAND
    if count < _FEWEST_BANDS:
        return [(slice(None), slice(None))]
    rank = {variable: i for i, variable in enumerate(variables)}
    lasts = np.array([max(map(rank.__getitem__, m), default=0) for m in left.monomials])
    firsts = np.array([min(map(rank.__getitem__, m), default=len(rank)) for m in right.monomials])
    order, cuts = np.argsort(lasts), np.linspace(0, len(lasts), count + 1).astype(int)
    return [
        (order[start:stop], np.flatnonzero(firsts >= lasts[order[start]]))
        for start, stop in pairwise(cuts)
    ]

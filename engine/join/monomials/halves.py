"""Monomials as the products of two short lists of them, which BLAS can sum."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.monomials.basis import Powers

_BAND = 200  # monomials: fewer would not keep BLAS busy


class Halves:
    """A monomial's factors are in order, and its first half is in `left` and the rest in `right`.

    So long lists are multiplied in bands: those of `left` that end in some variables, by those of
    `right` that begin with one of them or a later one. That spares most of the products.
    """

    def __init__(self, powers: Powers, degree: int, degree_of: Callable[[int], int]) -> None:
        variables = sorted(powers.variables, key=degree_of, reverse=True)  # the label fills a half
        self.left, self.right = (
            Powers.of({v: min(degree_of(v), half) for v in powers.variables}, half)
            for half in ((degree + 1) // 2, degree // 2)
        )
        self._bands = _bands(self.left, self.right, variables)
        picks, at = np.empty(len(powers.codes) + 1, np.int64), 0
        for rows, columns in self._bands:
            codes = (self.left.codes[rows, None] + self.right.codes[columns]).ravel()
            picks[powers.find(codes)] = np.arange(at, at + len(codes))
            at += len(codes)
        self.size = at  # of `products`
        self.picks = picks[: powers.ends[degree]]  # a product that gives each monomial

    def add(self, products: Floats, left: Floats, right: Floats) -> None:
        """Add those of some rows, whose two lists are given."""
        at = 0
        for rows, columns in self._bands:
            band = (left[:, rows].T @ right[:, columns]).ravel()
            products[at : at + len(band)] += band
            at += len(band)


def _bands(
    left: Powers, right: Powers, variables: list[int]
) -> list[tuple[Ints | slice, Ints | slice]]:
    count = len(left.codes) // _BAND
    if count < 4:  # one symmetric product is then as quick
        return [(slice(None), slice(None))]
    rank = {variable: place for place, variable in enumerate(variables)}
    lasts = np.array([max(map(rank.__getitem__, m), default=0) for m in left.monomials])
    firsts = np.array([min(map(rank.__getitem__, m), default=len(rank)) for m in right.monomials])
    order, cuts = np.argsort(lasts), np.linspace(0, len(lasts), count + 1).astype(int)
    return [(order[a:b], np.flatnonzero(firsts >= lasts[order[a]])) for a, b in pairwise(cuts)]

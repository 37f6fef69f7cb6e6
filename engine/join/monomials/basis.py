"""Lists of monomials in numbers, lowest degree first, so that a prefix is a truncation.

A monomial is known by its code, the sum of a 64-bit hash of each factor. So the code of a product
is the sum of the codes, however its factors were ordered.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike, NDArray

from joinfit.engine.arrays import Ints
from joinfit.sql._numbering import Numbering

Codes = NDArray[np.uint64]


def code_of(variables: ArrayLike) -> Codes:
    """SplitMix64's output function. It takes variable 0, the constant, to 0."""
    code = np.array(variables, np.int64, ndmin=1).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        code = (code ^ code >> np.uint64(shift)) * np.uint64(factor)
    return code


def count_monomials(degrees: Iterable[int], most: int) -> list[int]:
    """How many monomials there are up to each degree, in variables that count for `degrees`."""
    counts = [1] + [0] * most
    for step in degrees:
        for degree in range(step, most + 1):
            counts[degree] += counts[degree - step]
    return list(accumulate(counts))


@dataclass(frozen=True, eq=False)
class Basis:
    variables: tuple[int, ...]
    codes: Codes
    ends: list[int]  # how many monomials have each degree or less

    def span(self, degree: int) -> tuple[int, int]:
        return self.ends[degree - 1] if degree else 0, self.ends[degree]

    def find(self, codes: Codes) -> NDArray[np.int32]:
        """The places of some monomials, or -1 for one that is not here."""
        places = self._index.number_integers(codes.ravel().view(np.int64), add=False)
        return places.reshape(codes.shape)

    @cached_property
    def _index(self) -> Numbering:
        index = Numbering()
        index.number_integers(self.codes.view(np.int64))
        assert index.count == len(self.codes), "two monomials have one code"
        return index


@dataclass(frozen=True, eq=False)
class Powers(Basis):
    """All monomials in some variables. Each is an earlier one, its parent, times one variable."""

    parents: NDArray[np.int32]
    factors: NDArray[np.int32]  # places in `variables`

    @classmethod
    def of(cls, degrees: Mapping[int, int], most: int) -> "Powers":
        """`degrees` says what each variable counts for."""
        ends = count_monomials(degrees.values(), most)
        codes, own = np.zeros(ends[-1], np.uint64), code_of(list(degrees))
        parents, factors = np.zeros((2, ends[-1]), np.int32)
        at = 1
        for degree in range(1, most + 1):
            for place, step in enumerate(degrees.values()):
                if step <= degree:
                    # Within a degree they are ordered by their last factor.
                    start, stop = ends[degree - step - 1] * (degree > step), ends[degree - step]
                    size = int(np.searchsorted(factors[start:stop], place, "right"))
                    parents[at : at + size] = np.arange(start, start + size)
                    factors[at : at + size] = place
                    codes[at : at + size] = codes[start : start + size] + own[place]
                    at += size
        return cls(tuple(degrees), codes, ends, parents, factors)

    def steps(self, degree: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """`parents` and `factors` up to a degree."""
        return self.parents[: self.ends[degree]], self.factors[: self.ends[degree]]

    @cached_property
    def monomials(self) -> list[tuple[int, ...]]:
        """Each as its variables."""
        listed: list[tuple[int, ...]] = [()]
        for parent, place in zip(self.parents[1:].tolist(), self.factors[1:].tolist(), strict=True):
            listed.append((*listed[parent], self.variables[place]))
        return listed


@dataclass(frozen=True, eq=False)
class Product(Basis):
    """The products of two bases that share no variable, laid out as `add_products` writes them."""

    tiles: list[Ints]  # those up to each degree

    @classmethod
    def of(cls, left: Basis, right: Basis) -> "Product":
        codes, ends, tiles, listed = [], [], [], []
        for degree in range(len(left.ends)):
            for own in range(degree + 1):
                (a, b), (c, d) = left.span(own), right.span(degree - own)
                if a < b and c < d:
                    tile = left.codes[a:b, None] + right.codes[c:d]
                    codes.append((tile.T if b - a > d - c else tile).ravel())
                    listed.append((a, b, c, d))
            ends.append(sum(map(len, codes)))
            tiles.append(np.array(listed))
        return cls(left.variables + right.variables, np.concatenate(codes), ends, tiles)

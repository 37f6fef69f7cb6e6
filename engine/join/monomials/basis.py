"""List the monomials in some variables, so that those up to any degree come before the rest.

A monomial is identified by its *code*, the sum of a 64-bit hash of each factor. So the code of a
product is the sum of the codes, whatever the order of its factors.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike, NDArray

from joinfit.engine.arrays import Ints
from joinfit.sql._numbering import Numbering

MonomialCodes = NDArray[np.uint64]


def code_of(variables: ArrayLike) -> MonomialCodes:
    """Return the code of each variable. That of variable 0, the constant, is 0.

    The hash is SplitMix64's output function.
    """
    code = np.array(variables, np.int64, ndmin=1).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        code = (code ^ code >> np.uint64(shift)) * np.uint64(factor)
    return code


def count_monomials(degrees: Iterable[int], max_degree: int) -> list[int]:
    """Return how many monomials there are up to each degree, given each variable's own degree."""
    counts = [1] + [0] * max_degree
    for step in degrees:
        for degree in range(step, max_degree + 1):
            counts[degree] += counts[degree - step]
    return list(accumulate(counts))


@dataclass(frozen=True, eq=False)
class Basis:
    """An ordered list of monomials, which names the columns of some sums."""

    variables: tuple[int, ...]
    codes: MonomialCodes
    ends: list[int]  # by degree: how many monomials have that degree or less

    def span(self, degree: int) -> tuple[int, int]:
        """Return where the monomials of exactly this degree start and stop."""
        return self.ends[degree - 1] if degree else 0, self.ends[degree]

    def find(self, codes: MonomialCodes) -> NDArray[np.int32]:
        """Return the indices of some monomials, with -1 for one that is not in the basis."""
        indices = self._index.number_integers(codes.ravel().view(np.int64), add=False)
        return indices.reshape(codes.shape)

    @cached_property
    def _index(self) -> Numbering:
        index = Numbering()
        index.number_integers(self.codes.view(np.int64))
        assert index.count == len(self.codes), "two monomials have one code"
        return index


@dataclass(frozen=True, eq=False)
class Powers(Basis):
    """All the monomials in some variables, with a way to compute each in one multiplication.

    Monomial i is monomial `parents[i]`, which comes earlier, times `variables[factors[i]]`. For x
    and y up to degree 2 they are 1, x, y, x², xy, y², with parents 0, 0, 0, 1, 1, 2.
    """

    parents: NDArray[np.int32]
    factors: NDArray[np.int32]

    @classmethod
    def of(cls, degrees: Mapping[int, int], max_degree: int) -> "Powers":
        """List the monomials up to `max_degree`, given the degree that each variable counts for."""
        ends = count_monomials(degrees.values(), max_degree)
        starts = [0, *ends]
        codes, variable_codes = np.zeros(ends[-1], np.uint64), code_of(list(degrees))
        parents, factors = np.zeros((2, ends[-1]), np.int32)
        filled = 1  # the constant
        for degree in range(1, max_degree + 1):
            for factor, step in enumerate(degrees.values()):
                if step > degree:
                    continue
                # Within a degree the monomials are ordered by their last factor. So the parents
                # that have no later factor than this one are a prefix of their degree.
                start, stop = starts[degree - step], ends[degree - step]
                count = int(np.searchsorted(factors[start:stop], factor, "right"))
                new = slice(filled, filled + count)
                parents[new] = np.arange(start, start + count)
                factors[new] = factor
                codes[new] = codes[start : start + count] + variable_codes[factor]
                filled += count
        return cls(tuple(degrees), codes, ends, parents, factors)

    def steps(self, degree: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return `parents` and `factors` for the monomials up to a degree."""
        return self.parents[: self.ends[degree]], self.factors[: self.ends[degree]]

    @cached_property
    def monomials(self) -> list[tuple[int, ...]]:
        """Each monomial, as the variables that are multiplied."""
        monomials: list[tuple[int, ...]] = [()]
        for parent, factor in zip(
            self.parents[1:].tolist(), self.factors[1:].tolist(), strict=True
        ):
            monomials.append((*monomials[parent], self.variables[factor]))
        return monomials


@dataclass(frozen=True, eq=False)
class ProductBasis(Basis):
    """The products of two bases that share no variable, in the order that `add_products` uses.

    They come in *tiles*. A tile is the outer product of the left monomials of one degree with the
    right monomials of one degree, flattened with its longer side running fastest.
    """

    # By degree: the tiles up to it, as rows of (left start, left stop, right start, right stop).
    tiles: list[Ints]

    @classmethod
    def of(cls, left: Basis, right: Basis) -> "ProductBasis":
        """List the products up to the highest degree of the two bases."""
        codes, ends, tiles, bounds = [], [], [], []
        for degree in range(len(left.ends)):
            for left_degree in range(degree + 1):
                left_span, right_span = left.span(left_degree), right.span(degree - left_degree)
                tile = left.codes[slice(*left_span), None] + right.codes[slice(*right_span)]
                if tile.size:
                    codes.append((tile.T if tile.shape[0] > tile.shape[1] else tile).ravel())
                    bounds.append((*left_span, *right_span))
            ends.append(sum(map(len, codes)))
            tiles.append(np.array(bounds))
        return cls(left.variables + right.variables, np.concatenate(codes), ends, tiles)

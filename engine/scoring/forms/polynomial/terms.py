"""The terms of which a polynomial is the sum.

A *cell* is a combination of one level from each of some categories, as in a contingency table.
A group of terms gives each cell its own weights for the same monomials. For a row in cell c, it
adds to output `first + k`:

    Σₘ weights[c, m, k] × Π (xᵢ − centres[i]), over the factors i of monomial m

With no categories there is one cell, and this is an ordinary polynomial. With one category and only
the empty monomial, it is a weight for each level.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes

EVERY_ROW: Codes = np.zeros((1, 0), np.int32)  # the one cell of no categories


class TermEntry(NamedTuple):
    """A monomial's part in one output. Its factors and their centres are padded with 0."""

    monomial: int
    output: int  # counted from the group's first
    factors: list[int]
    centres: list[float]


@dataclass(frozen=True, eq=False)
class Terms:
    """A group of monomials whose weights depend on the row's cell in some categories."""

    categories: tuple[int, ...]
    cells: Codes  # (cells, categories): positions of levels; a cell that is not here adds nothing
    # A factor i > 0 is the number at that index, repeated for a power. A factor ~i, which is
    # negative, is 1 where that number is NULL and 0 elsewhere.
    monomials: tuple[tuple[int, ...], ...]
    weights: Floats  # (cells, monomials, width)
    centres: Floats  # (numbers,): without them, the square of a timestamp would lose its digits
    first: int = 0  # the first of the outputs that these add to

    @property
    def width(self) -> int:
        """The number of outputs that these add to."""
        return int(self.weights.shape[2])

    @property
    def degree(self) -> int:
        """The most factors in any monomial."""
        return max(map(len, self.monomials), default=0)

    @property
    def is_additive(self) -> bool:
        """Whether each term is a constant, a number's slope or a level's weight."""
        if self.categories:
            return len(self.categories) == 1 and self.monomials == ((),)
        return self.degree <= 1 and all(factor >= 0 for factor in self.factors())

    def factors(self) -> set[int]:
        """Return the factors that occur in any monomial."""
        return {factor for monomial in self.monomials for factor in monomial}

    def padded(self, monomial: int, degree: int) -> list[int]:
        """Return a monomial's factors, padded to this length with 0, which stands for 1."""
        factors = self.monomials[monomial]
        return [*factors, *[0] * (degree - len(factors))]

    def entries(self, degree: int) -> Iterator[TermEntry]:
        """Yield each pair of a monomial and an output that has a weight in some cell."""
        for monomial, output in np.argwhere(self.weights.any(axis=0)).tolist():
            factors = self.padded(monomial, degree)
            centres = [self.centres[factor] if factor > 0 else 0.0 for factor in factors]
            yield TermEntry(monomial, output, factors, centres)


def number_of(factor: int) -> int:
    """Return the index of the number that a factor reads, whether its value or its NULL flag."""
    return max(factor, ~factor)

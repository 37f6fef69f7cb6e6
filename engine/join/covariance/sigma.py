"""Hold Σ, the symmetric matrix of sums of products, as three blocks.

With n numeric features (the constant 1, and each number's value and NULL flag), and L levels in all
the categories together,

    Σ = [ numbers    crossᵀ        ]        numbers  (n, n), dense
        [ cross      half + halfᵀ  ]        cross    (L, n), sparse;  half  (L, L), sparse

The last block is by far the largest, and most changes of coordinates leave it alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints


@dataclass(frozen=True)
class Sigma:
    """The sum of w h hᵀ over some rows, where h is the numbers followed by the one-hot levels."""

    numbers: Floats
    cross: csr_array
    half: csr_array

    def __add__(self, other: Self) -> "Sigma":
        return Sigma(self.numbers + other.numbers, self.cross + other.cross, self.half + other.half)

    def __mul__(self, factor: float) -> "Sigma":
        return Sigma(self.numbers * factor, self.cross * factor, self.half * factor)

    @property
    def level_counts(self) -> Floats:
        """The total weight of the rows that have each level."""
        return np.asarray(2 * self.half.diagonal())

    def with_numbers(self, change: Floats) -> "Sigma":
        """Return Σ for the new numbers `change @ numbers`, where `change` has shape (new, n)."""
        sparse = csr_array(change)
        numbers = np.asarray(sparse @ (sparse @ self.numbers).T)
        return Sigma(numbers, csr_array(self.cross @ sparse.T), self.half)

    def with_levels(self, change: csr_array) -> "Sigma":
        """Return Σ for the new levels `change @ levels`, where `change` has shape (new, L)."""
        half = csr_array(change @ self.half @ change.T)
        return Sigma(self.numbers, csr_array(change @ self.cross), half)

    def of_levels(self, levels: Ints) -> "Sigma":
        """Return Σ for all the numbers, and only the levels with these indices."""
        return Sigma(self.numbers, self.cross[levels], self.half[levels][:, levels])

    def dot(self, vector: Floats) -> Floats:
        """Return Σ @ vector, for a vector of shape (n + L,)."""
        numbers, levels = np.split(vector, [len(self.numbers)])
        return np.append(
            self.numbers @ numbers + self.cross.T @ levels,
            self.cross @ numbers + self.half @ levels + self.half.T @ levels,
        )

    def toarray(self) -> Floats:
        """Return Σ as a dense (n + L, n + L) array."""
        cross, half = self.cross.toarray(), self.half.toarray()
        return np.block([[self.numbers, cross.T], [cross, half + half.T]])

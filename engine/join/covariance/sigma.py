"""A symmetric matrix over numbers and levels, held as the three blocks that differ in kind."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints


@dataclass(frozen=True)
class Sigma:
    """The last block is by far the largest, and most changes of coordinates leave it alone."""

    numbers: Floats
    cross: csr_array  # levels × numbers
    half: csr_array  # levels × levels is this plus its transpose

    def __add__(self, other: Self) -> "Sigma":
        return Sigma(self.numbers + other.numbers, self.cross + other.cross, self.half + other.half)

    def __mul__(self, factor: float) -> "Sigma":
        return Sigma(self.numbers * factor, self.cross * factor, self.half * factor)

    @property
    def level_counts(self) -> Floats:
        return np.asarray(2 * self.half.diagonal())

    def with_numbers(self, change: Floats) -> "Sigma":
        """For the numbers `change` @ these."""
        sparse = csr_array(change)
        numbers = np.asarray(sparse @ (sparse @ self.numbers).T)
        return Sigma(numbers, csr_array(self.cross @ sparse.T), self.half)

    def with_levels(self, change: csr_array) -> "Sigma":
        """For the levels `change` @ these."""
        half = csr_array(change @ self.half @ change.T)
        return Sigma(self.numbers, csr_array(change @ self.cross), half)

    def of_levels(self, levels: Ints) -> "Sigma":
        return Sigma(self.numbers, self.cross[levels], self.half[levels][:, levels])

    def dot(self, vector: Floats) -> Floats:
        numbers, levels = np.split(vector, [len(self.numbers)])
        return np.append(
            self.numbers @ numbers + self.cross.T @ levels,
            self.cross @ numbers + self.half @ levels + self.half.T @ levels,
        )

    def toarray(self) -> Floats:
        cross, half = self.cross.toarray(), self.half.toarray()
        return np.block([[self.numbers, cross.T], [cross, half + half.T]])

"""Hold the second moments of a query's rows, fold by fold.

For p numbers and L levels, a row's feature vector h has length 1 + 2p + L:

    h = [1, x₀ - s₀, null₀, ..., xₚ₋₁ - sₚ₋₁, nullₚ₋₁, one-hot levels of each category]

Column 0 is the label. sⱼ is the *shift* of column j, a typical value that is subtracted to keep
precision. nullⱼ is 1 where xⱼ is NULL, in which case xⱼ - sⱼ is taken as 0. The flags let a model
fill in NULLs with any value afterwards, with no second read.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, eye_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.feature_blocks import CONSTANT, value_position
from joinfit.planner.features.roles import Features

VALUES, MISSING = slice(1, None, 2), slice(2, None, 2)  # among the first 1 + 2p entries of h

_THREADED_SIZE = 50  # BLAS uses its threads on a system with more unknowns than this


@dataclass(frozen=True)
class Moments:
    """The sum of w h hᵀ over each fold of the labelled rows.

    Sample weights w are scaled so that their mean is 1. The levels of a category that another
    determines are left at 0 in the sums: `sigma.with_levels(expansion)` fills them in.

    Two sets of moments of the same features can be added, to give those of all their rows.
    """

    features: Features
    shifts: Floats  # (p,)
    levels: Sequence[Sequence[str | None]]  # of each category: those that the rows have
    folds: dict[int, Sigma]  # only those that have rows
    counts: dict[int, float]  # the rows of each fold, whatever their weights
    unlabelled: float  # the count of rows whose label is NULL
    expansion: csr_array  # (L, L): maps the levels that were summed to all the levels
    lost_digits: float  # the most that cancelled in a feature that is a sum of products
    # By column: the sums of squares that were taken about other shifts, and then moved to these.
    # Their rounding errors are still in the sums.
    moved: Floats | float = 0.0
    mean_weight: float = 1.0  # of the sample weights as given: every sum is divided by it
    plan: str = ""  # as text, if the moments have just been read

    @property
    def wakes_blas(self) -> bool:
        """Whether a solve is large enough for BLAS to use its threads."""
        return bool(len(self.shifts) + self.offsets[-1] > _THREADED_SIZE)

    @cached_property
    def offsets(self) -> Ints:
        """Where each category starts among the L levels, and where the last ends."""
        return np.cumsum([0, *map(len, self.levels)])

    def sigma(self, folds: Iterable[int]) -> Sigma:
        """Return Σ over one or more folds."""
        first, *others = (self.folds[fold] for fold in folds)
        return sum(others, first)

    def numbers(self, folds: Iterable[int]) -> Floats:
        """Return the (1 + 2p, 1 + 2p) block of Σ that has no levels, over some folds."""
        size = value_position(len(self.shifts))
        return sum((self.folds[fold].numbers for fold in folds), np.zeros((size, size)))

    def column_stats(self, folds: Iterable[int], dtype: DTypeLike = np.float64) -> ColumnStats:
        """Return the statistics of the numbers in some folds, computed in `dtype`."""
        numbers = self.numbers(folds)
        sums, squares = numbers[CONSTANT].astype(dtype), numbers.diagonal()[VALUES].astype(dtype)
        rows, present = float(sums[CONSTANT]), sums[CONSTANT] - sums[MISSING]
        return ColumnStats.of(
            self.features, rows or 1.0, self.shifts, present, sums[VALUES], squares
        )

    def count(self, folds: Iterable[int]) -> float:
        """Return how many rows some folds have, whatever their weights."""
        return sum(self.counts[fold] for fold in folds)

    def rows(self, folds: Iterable[int]) -> float:
        """Return the total weight of the rows in some folds."""
        return float(sum(self.folds[fold].numbers[CONSTANT, CONSTANT] for fold in folds))

    def __add__(self, other: "Moments") -> "Moments":
        """Return the moments of the rows of both, fold by fold.

        The result has these shifts, except in a column that is all NULL here. It has these levels,
        followed by any that only the other has.
        """
        if self.features != other.features:
            raise ValueError("only moments of the same features can be added")
        shifts = np.where(self.column_stats(self.folds).all_null, other.shifts, self.shifts)
        levels = [_union(*pair) for pair in zip(self.levels, other.levels, strict=True)]
        mean_weight = mean_sample_weight([self, other])
        # A dependency that holds in each need not hold across them, so the levels are expanded.
        first, second = (
            moments.with_shifts(shifts).with_mean_weight(mean_weight)._expanded_to(levels)
            for moments in (self, other)
        )
        folds, counts = dict(first.folds), dict(first.counts)
        for fold, sigma in second.folds.items():
            folds[fold] = folds[fold] + sigma if fold in folds else sigma
            counts[fold] = counts.get(fold, 0.0) + second.counts[fold]
        return replace(
            first,
            folds=dict(sorted(folds.items())),
            counts=dict(sorted(counts.items())),
            unlabelled=first.unlabelled + second.unlabelled,
            lost_digits=max(first.lost_digits, second.lost_digits),
            moved=first.moved + second.moved,
            plan="",
        )

    def with_shifts(self, shifts: Floats) -> "Moments":
        """Return the same moments, taken about other shifts."""
        moves = self.shifts - shifts
        if not moves.any():
            return self
        # A column that is all NULL has nothing to move. Its count of values may hold a trace of
        # rounding, which a large move would magnify.
        moves[self.column_stats(self.folds).all_null] = 0
        squares = self.numbers(self.folds).diagonal()[VALUES]
        folds = {fold: _add_to_values(sigma, moves) for fold, sigma in self.folds.items()}
        moved = self.moved + np.where(moves != 0, squares, 0)
        return replace(self, shifts=shifts, folds=folds, moved=moved)

    def with_mean_weight(self, mean_weight: float) -> "Moments":
        """Return the same moments, with the sample weights divided by another mean."""
        if mean_weight == self.mean_weight:
            return self
        factor = self.mean_weight / mean_weight
        folds = {fold: sigma * factor for fold, sigma in self.folds.items()}
        return replace(self, folds=folds, moved=self.moved * factor, mean_weight=mean_weight)

    def _expanded_to(self, levels: Sequence[Sequence[str | None]]) -> "Moments":
        """Return the same moments over a superset of the levels, with every level filled in."""
        starts = np.cumsum([0, *map(len, levels)])
        identity = identity_expansion(int(starts[-1]))
        change = self.expansion
        if not all(map(_same_levels, self.levels, levels)):
            indices = []
            for start, old, new in zip(starts.tolist(), self.levels, levels, strict=False):
                index_of = {level: start + code for code, level in enumerate(new)}
                indices += [index_of[level] for level in old]
            change = csr_array(identity[:, np.array(indices, np.int64)] @ change)
        elif not (change - identity).count_nonzero():
            return self
        folds = {fold: sigma.with_levels(change) for fold, sigma in self.folds.items()}
        return replace(self, levels=levels, folds=folds, expansion=identity)


def identity_expansion(levels: int) -> csr_array:
    """Return the expansion for moments in which no category is determined by another."""
    return csr_array(eye_array(levels, format="csr"))


def mean_sample_weight(parts: Sequence[Moments]) -> float:
    """Return the mean of the sample weights, as they were given, over the rows of some moments."""
    count = sum(part.count(part.counts) for part in parts)
    if parts[0].features.weight is None or not count:
        return 1.0
    return sum(part.rows(part.folds) * part.mean_weight for part in parts) / count


def _same_levels(first: Sequence[str | None], second: Sequence[str | None]) -> bool:
    return first is second or list(first) == list(second)


def _union(first: Sequence[str | None], second: Sequence[str | None]) -> Sequence[str | None]:
    return first if _same_levels(first, second) else list(dict.fromkeys([*first, *second]))


def _add_to_values(sigma: Sigma, moves: Floats) -> Sigma:
    """Return Σ with `moves[j]` added to the value of column j wherever it is not NULL.

    That is value += move × (1 - null). The flags 1 - null are formed first, in a step of their
    own, because counts subtract exactly and their multiples would not.
    """
    flip, move = np.eye(len(sigma.numbers)), np.eye(len(sigma.numbers))
    flip[MISSING] *= -1
    flip[MISSING, CONSTANT] = 1
    move[VALUES, MISSING] = np.diag(moves)
    return sigma.with_numbers(flip).with_numbers(move).with_numbers(flip)

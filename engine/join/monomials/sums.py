"""Hold the sums of monomials over a query's rows, which polynomial models are fitted to."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.feature_blocks import value_position
from joinfit.engine.join.monomials.basis import MonomialCodes, code_of
from joinfit.engine.join.monomials.keyed_sums import OUT, KeyedSums, SumsBySubset
from joinfit.planner.features.roles import Features
from joinfit.planner.tree.join_tree import JoinTree


@dataclass(frozen=True)
class MonomialSums:
    """The weighted sums of monomials over the labelled rows of a join.

    `table[subset]` has a row for each combination of fold, group and levels of the subset's
    categories that occurs. Its columns are the monomials in the numbers, up to degree
    2 × `degree` - len(subset). A number is taken less its shift (a typical value), and as 0 where
    it is NULL. Sample weights are scaled so that their mean is 1.
    """

    features: Features
    degree: int  # of the request
    shifts: Floats  # by column
    flags: Ints  # by column: the variable that is 1 where it is NULL, or 0 if none is summed
    levels: Sequence[Sequence[str | None]]  # of each category and group, in order
    table: SumsBySubset  # empty if there are no labelled rows
    # For a category that is in no subset, such as a country: the category that determines it, such
    # as the city, and the country's code for each city's code.
    determined: dict[int, tuple[int, Ints]]
    fixed: frozenset[int]  # the columns that are known to be constant within each group
    tallies: Floats  # the count of rows, whatever their weights, for each row of `table[()]`
    mean_weight: float  # of the sample weights as given: every sum is divided by it
    unlabelled: float  # the count of rows whose label is NULL
    check: Callable[[float], None]  # raises if memory_limit has no room for this many values
    plan: str = ""  # as text
    trees: Sequence[JoinTree] = ()  # that were scanned

    @cached_property
    def counts(self) -> dict[int, float]:
        """The rows of each fold, whatever their weights."""
        if not self.table:
            return {}
        totals = np.bincount(self.table[()].keys[OUT], self.tallies)
        return {fold: float(totals[fold]) for fold in np.flatnonzero(totals).tolist()}

    @property
    def size(self) -> int:
        """How many sums are held."""
        return sum(sums.values.size for sums in self.table.values())

    @cached_property
    def value_codes(self) -> MonomialCodes:
        """The code of the monomial that is just the value, for each column."""
        return code_of([value_position(column) for column in range(len(self.shifts))])

    def count(self, folds: Collection[int]) -> float:
        """Return how many rows some folds have, whatever their weights."""
        return sum(self.counts[fold] for fold in folds)

    def marginals(self, sums: KeyedSums) -> tuple[Floats, Floats, Floats]:
        """Return each column's weight where it is not NULL, its sum, and its sum of squares.

        Each has shape (sums.size, columns).
        """
        missing = sums.columns(code_of(self.flags)) * (self.flags != 0)
        values = self.value_codes
        return sums.values[:, :1] - missing, sums.columns(values), sums.columns(values + values)

    def column_stats(self, folds: Collection[int]) -> ColumnStats:
        """Return the statistics of the numbers in some folds, over all the groups."""
        if folds:
            by_group = self.table[()].within(folds)
            rows = float(by_group.values[:, 0].sum())
            present, sums, squares = (marginal.sum(axis=0) for marginal in self.marginals(by_group))
        else:
            rows = 1.0
            present, sums, squares = np.zeros((3, len(self.shifts)))
        return ColumnStats.of(self.features, rows, self.shifts, present, sums, squares)

"""Read the second moments of each group of a join's rows, for a linear model of each group.

These are the monomials up to degree 2, with the group's columns as extra keys. So one scan serves
all the groups. This module rearranges those sums into the `Moments` that a linear model takes.

Σ is one group's matrix of the sums of products of its features h. `covariance/moments.py` lays out
h, and `covariance/sigma.py` names the blocks of Σ: `numbers`, `cross` and `half`.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.covariance.moments import MISSING, VALUES, Moments, identity_expansion
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.monomials._kernels import sort_by
from joinfit.engine.join.monomials.basis import code_of
from joinfit.engine.join.monomials.group_shifts import columns_with_cancellation, sum_by_group
from joinfit.engine.join.monomials.keyed_sums import OUT, DistinctRows, KeyedSums, expand_runs
from joinfit.engine.join.monomials.read import explain_monomials, read_monomials
from joinfit.engine.join.monomials.space import MonomialRequest, MonomialSpace
from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.rows.read import read_rows
from joinfit.planner.holdout.split import HELD_OUT

_BATCH = 1 << 20  # entries of Σ that are moved to other shifts at a time
_REQUEST = MonomialRequest(1)


def read_grouped_moments(job: Job, choose: FeatureChooser) -> "GroupedMoments":
    """Return the moments of each group. If those lost too many digits, the rows are read too."""
    sums = read_monomials(job, choose, _REQUEST)
    columns = columns_with_cancellation(sums)
    if not columns:
        return GroupedMoments(sums)
    names = ", ".join(f'"{sums.features.numbers[column].name}"' for column in columns)
    note = f"Summed again from the rows, about each group's own values, for {names}"
    with read_rows(job, choose, ignore_execution=True) as rows, job.stage("summing the join again"):
        if not rows.chunks:
            return GroupedMoments(sums)
        space = MonomialSpace(_REQUEST, rows.features, job.memory_limit, partial(job.advance, 0))
        with one_blas_thread():
            sums, shifts = sum_by_group(sums, columns, space, rows)
            return GroupedMoments(replace(sums, plan=f"{sums.plan}\n\n{note}"), shifts)


def explain_grouped_moments(job: Job, choose: FeatureChooser) -> str:
    """Return the plan that `read_grouped_moments` would follow."""
    return explain_monomials(job, choose, _REQUEST)


class GroupedMoments:
    """A sequence of pairs of a group's levels and its `Moments`, in the order of those levels.

    A group's moments are made only when they are asked for, and have only the levels of each
    category that its own rows have.
    """

    def __init__(self, sums: MonomialSums, shifts: Floats | None = None) -> None:
        """Wrap the sums. If each group has its own `shifts`, their shape is (groups, columns)."""
        self.features = sums.features
        self.counts = sums.counts
        self.unlabelled = sums.unlabelled
        self.plan = sums.plan
        self._sums = sums
        self._fold_numbers = max([HELD_OUT, *sums.counts]) + 1
        self._categories = range(len(sums.features.categories))
        self._group_columns = range(len(self._categories), len(sums.levels))
        self.group_levels = [sums.levels[column] for column in self._group_columns]
        # The monomial code of each number in h. A flag that was not summed is 0 throughout.
        self._codes = np.zeros(1 + 2 * len(sums.shifts), np.uint64)
        self._codes[VALUES], self._codes[MISSING] = sums.value_codes, code_of(sums.flags)
        self._summed = np.append(True, self._codes[1:] != 0)
        self.shifts = np.tile(sums.shifts, (len(self), 1)) if shifts is None else shifts

    def __len__(self) -> int:
        return len(self.group_codes)

    def __iter__(self) -> Iterator[tuple[tuple[str | None, ...], Moments]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, group: int) -> tuple[tuple[str | None, ...], Moments]:
        size = int(self.level_counts[group])
        folds, counts = {}, {}
        for fold in self.counts:
            [rows] = self._numbers_rows.of_group(group, fold)
            if not len(rows):
                continue
            levels, sums = self._cross_entries.of_group(group, fold)
            cross = np.zeros((size, len(self._codes)))
            cross[levels] = sums
            first, second, values = self._half_entries.of_group(group, fold)
            half = csr_array((values, (first, second)), shape=(size, size))
            numbers = self._as_matrix(self._sums.table[()].values[rows[0]])
            folds[fold] = Sigma(numbers, csr_array(cross), half)
            counts[fold] = float(self._sums.tallies[rows[0]])
        moments = self._moments(self.shifts[group], self.levels_of(group), folds, counts)
        return self.names(group), moments

    @property
    def group_codes(self) -> Ints:
        """The (groups, group columns) indices of each group's levels in `group_levels`."""
        if not self.counts:
            return np.empty((0, len(self._group_columns)), np.int64)
        return self._groups.rows

    def names(self, group: int) -> tuple[str | None, ...]:
        """Return a group's level in each of the columns that the rows are grouped by."""
        return tuple(map(getitem, self.group_levels, self.group_codes[group].tolist()))

    def levels_of(self, group: int) -> Sequence[Sequence[str | None]]:
        """Return the levels of each category that a group's rows have."""
        return [
            [labels[code] for code in pairs.rows[starts[group] : starts[group + 1], 1].tolist()]
            for labels, (pairs, starts) in zip(self._sums.levels, self._levels, strict=False)
        ]

    @cached_property
    def level_counts(self) -> Ints:
        """How many levels each group has, in all the categories together."""
        return sum((np.diff(starts) for _, starts in self._levels), np.zeros(len(self), np.int64))

    def has_rows(self, folds: Collection[int]) -> Flags:
        """Return whether each group has a row in any of these folds."""
        sums = self._sums.table[()]
        return np.bincount(self._group_of_row(sums), np.isin(sums.keys[OUT], list(folds))) > 0

    def stacked(self, groups: Ints) -> Floats:
        """Return some groups' dense Σ, of shape (fold numbers, groups, size, size).

        `size` is that of the group with the most levels, and the others are padded with zeros.
        """
        first_level = len(self._codes)
        size = first_level + int(self.level_counts[groups].max())
        sums = np.zeros((self._fold_numbers, len(groups), size, size))
        fold, group, rows = self._numbers_rows.of_groups(groups)
        sums[fold, group, :first_level, :first_level] = self._as_matrix(
            self._sums.table[()].values[rows]
        )
        fold, group, levels, cross = self._cross_entries.of_groups(groups)
        sums[fold, group, first_level + levels, :first_level] = sums[
            fold, group, :first_level, first_level + levels
        ] = cross
        fold, group, first, second, half = self._half_entries.of_groups(groups)
        sums[fold, group, first_level + first, first_level + second] = half
        sums[fold, group, first_level + second, first_level + first] += half
        return sums

    @cached_property
    def pooled(self) -> Moments:
        """The moments of all the groups together, with no categories."""
        sums, n_numbers = self._sums.table[()], len(self._codes)
        moves = (self.shifts - self._sums.shifts)[self._group_of_row(sums)]
        folds = {}
        for fold in self.counts:
            rows = np.flatnonzero(sums.keys[OUT] == fold)
            if moves.any():
                numbers = np.zeros((n_numbers, n_numbers))
                for batch in np.array_split(rows, len(rows) * n_numbers**2 // _BATCH + 1):
                    moved = _add_to_values(self._as_matrix(sums.values[batch]), moves[batch])
                    numbers += moved.sum(axis=0)
            else:
                numbers = self._as_matrix(sums.values[rows].sum(axis=0))
            folds[fold] = Sigma(numbers, csr_array((0, n_numbers)), csr_array((0, 0)))
        moments = self._moments(self._sums.shifts, [], folds, self.counts)
        return replace(moments, features=replace(moments.features, categories=()))

    def _moments(
        self,
        shifts: Floats,
        levels: Sequence[Sequence[str | None]],
        folds: dict[int, Sigma],
        counts: dict[int, float],
    ) -> Moments:
        return Moments(
            replace(self.features, groups=()),
            shifts,
            levels,
            folds,
            counts,
            unlabelled=0,
            expansion=identity_expansion(sum(map(len, levels))),
            lost_digits=0,
            mean_weight=self._sums.mean_weight,
        )

    def _as_matrix(self, values: Floats) -> Floats:
        """Rearrange sums of monomials, on the last axis, into the numbers' block of Σ."""
        monomials = self._monomial_of_entry
        return np.where(monomials >= 0, values.take(monomials, axis=-1), 0)

    @cached_property
    def _monomial_of_entry(self) -> Ints:
        """Where each entry of the numbers' block of Σ is among the monomials, or -1."""
        indices = self._sums.table[()].basis.find(self._codes[:, None] + self._codes)
        return np.where(self._summed[:, None] & self._summed, indices, -1)

    @cached_property
    def _groups(self) -> DistinctRows:
        return DistinctRows([self._sums.table[()].keys[column] for column in self._group_columns])

    def _group_of_row(self, sums: KeyedSums) -> Ints:
        return self._groups.find([sums.keys[column] for column in self._group_columns])

    @cached_property
    def _levels(self) -> list[tuple[DistinctRows, Ints]]:
        """For each category: its sorted (group, level) pairs, and each group's first pair."""
        levels = []
        for category in self._categories:
            sums = self._sums.table[category,]
            pairs = DistinctRows([self._group_of_row(sums), sums.keys[category]])
            levels.append((pairs, np.searchsorted(pairs.rows[:, 0], np.arange(len(self) + 1))))
        return levels

    def _level_of_row(self, sums: KeyedSums, category: int) -> Ints:
        """Return the index of each row's level among all the levels that its group has."""
        group, (pairs, starts) = self._group_of_row(sums), self._levels[category]
        before = sum(np.diff(earlier).take(group) for _, earlier in self._levels[:category])
        return pairs.find([group, sums.keys[category]]) - starts.take(group) + before

    @cached_property
    def _numbers_rows(self) -> "_ByGroupAndFold":
        """The row of `table[()]` that holds each Σ's numbers."""
        sums = self._sums.table[()]
        return self._sorted([(sums, (np.arange(sums.size),))])

    @cached_property
    def _cross_entries(self) -> "_ByGroupAndFold":
        """The rows of each Σ's `cross`, as a level and its sums with the numbers."""
        parts = [(self._no_rows, (np.empty(0, np.int64), np.empty((0, len(self._codes)))))]
        for category in self._categories:
            sums = self._sums.table[category,]
            values = sums.columns(self._codes) * self._summed
            parts.append((sums, (self._level_of_row(sums, category), values)))
        return self._sorted(parts)

    @cached_property
    def _half_entries(self) -> "_ByGroupAndFold":
        """The entries of each Σ's `half`, as two levels and a value."""
        parts = [(self._no_rows, (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)))]
        for size, share in ((1, 0.5), (2, 1.0)):  # half + halfᵀ doubles the diagonal
            for subset in combinations(self._categories, size):
                sums = self._sums.table[subset]
                first = self._level_of_row(sums, subset[0])
                second = self._level_of_row(sums, subset[-1])
                parts.append((sums, (first, second, sums.values[:, 0] * share)))
        return self._sorted(parts)

    @property
    def _no_rows(self) -> KeyedSums:
        return self._sums.table[()].take(np.empty(0, np.int64))

    def _sorted(
        self, parts: Sequence[tuple[KeyedSums, tuple[Ints | Floats, ...]]]
    ) -> "_ByGroupAndFold":
        """Concatenate some columns, each beside the sums whose keys say where its rows belong."""
        groups = np.concatenate([self._group_of_row(sums) for sums, _ in parts])
        folds = np.concatenate([sums.keys[OUT] for sums, _ in parts])
        by_column = zip(*(columns for _, columns in parts), strict=True)
        shape = len(self), self._fold_numbers
        return _ByGroupAndFold(groups, folds, map(np.concatenate, by_column), shape)


def _add_to_values(sums: Floats, moves: Floats) -> Floats:
    """Shift a (k, n, n) stack of Σ, adding moves[i, j] to column j's values that are not NULL."""
    for _ in ("rows", "columns"):
        sums[:, VALUES] += moves[:, :, None] * (sums[:, :1] - sums[:, MISSING])
        sums = sums.mT
    return sums


class _ByGroupAndFold:
    """Some columns, with their rows sorted so that those of one group and fold are a slice."""

    def __init__(
        self, groups: Ints, folds: Ints, columns: Iterator[NDArray[Any]], shape: tuple[int, int]
    ) -> None:
        group_count, self._fold_numbers = shape
        runs = groups * self._fold_numbers + folds
        order, self._starts = sort_by(runs, group_count * self._fold_numbers)
        self._columns = [column[order] for column in columns]

    def of_group(self, group: int, fold: int) -> list[NDArray[Any]]:
        """Return the columns for one group and fold."""
        run = group * self._fold_numbers + fold
        rows = slice(self._starts[run], self._starts[run + 1])
        return [column[rows] for column in self._columns]

    def of_groups(self, groups: Ints) -> list[NDArray[Any]]:
        """Return the rows of some groups: their folds, indices in `groups`, and then columns."""
        runs = (groups * self._fold_numbers + np.arange(self._fold_numbers)[:, None]).ravel()
        sources, rows = expand_runs(self._starts, runs)
        return [*np.divmod(sources, len(groups)), *(column[rows] for column in self._columns)]

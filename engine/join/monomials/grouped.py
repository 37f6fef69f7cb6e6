"""The second moments of each group of a join's rows, all from the same passes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.covariance.moments import MISSING, VALUES, Moments
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.monomials import sums as monomial_sums
from joinfit.engine.join.monomials._kernels import sort_by
from joinfit.engine.join.monomials.basis import code_of
from joinfit.engine.join.monomials.centring import blurred, centred, rows_of
from joinfit.engine.join.monomials.gathering import MonomialSums
from joinfit.engine.join.monomials.pieces import OUT, DistinctRows, KeyedSums, spans
from joinfit.engine.join.monomials.space import MonomialSpace
from joinfit.engine.join.planning import FeatureChooser
from joinfit.planner.holdout.split import HELD_OUT

_BATCH = 1 << 20  # entries of Σ
_REQUEST = monomial_sums.MonomialRequest(1)


def grouped_sums(job: Job, choose: FeatureChooser) -> tuple["GroupedMoments", str]:
    sums, plan = monomial_sums.sums(job, choose, _REQUEST)
    if not (slots := blurred(sums)):
        return GroupedMoments(sums), plan
    names = ", ".join(f'"{sums.features.numbers[slot].name}"' for slot in slots)
    with rows_of(job, choose) as blocks, job.stage("aggregate again"):
        if not blocks.chunks:
            return GroupedMoments(sums), plan
        ring = MonomialSpace(_REQUEST, blocks.features, job.memory_limit, partial(job.advance, 0))
        again = f"Summed again from the rows, about each group's own values, for {names}"
        with one_blas_thread():
            return GroupedMoments(*centred(sums, slots, ring, blocks)), f"{plan}\n\n{again}"


def read_grouped_moments(job: Job, choose: FeatureChooser) -> "GroupedMoments":
    """Return the moments of each group of the query's rows."""
    grouped, plan = grouped_sums(job, choose)
    grouped.plan = plan
    return grouped


def explain_grouped_moments(job: Job, choose: FeatureChooser) -> str:
    """Return the plan that `read_grouped_moments` would follow."""
    return explain(job, choose)


def explain(job: Job, choose: FeatureChooser) -> str:
    return monomial_sums.estimate(job, choose, _REQUEST).plan


class GroupedMoments:
    """The groups in the order of their levels. Each one's moments are made when it is asked for."""

    def __init__(self, sums: MonomialSums, shifts: Floats | None = None) -> None:
        """`shifts` are those of each group, if the sums are not all about theirs."""
        self.features, self.counts, self.unlabelled = sums.features, sums.counts, sums.unlabelled
        self.plan = sums.plan
        self._fold_count = max([HELD_OUT, *sums.counts]) + 1
        self._sums = sums
        self._categories = range(len(sums.features.categories))
        self._columns = range(len(self._categories), len(sums.levels))
        self.group_levels = [sums.levels[column] for column in self._columns]
        # Of h, as `Moments` lays it out. A flag that was not summed is 0 throughout.
        self._codes = np.zeros(1 + 2 * len(sums.shifts), np.uint64)
        self._codes[VALUES], self._codes[MISSING] = sums.value_codes, code_of(sums.flags)
        self._held = np.append(True, self._codes[1:] != 0)
        self.shifts = np.tile(sums.shifts, (len(self), 1)) if shifts is None else shifts

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[tuple[tuple[str | None, ...], Moments]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, group: int) -> tuple[tuple[str | None, ...], Moments]:
        piece, size = self._sums.table[()], int(self.level_counts[group])
        rows = {p: row for p in sorted(self.counts) for row in self._whole.of(group, p)[0].tolist()}
        folds, counts = {}, {fold: float(self._sums.tallies[row]) for fold, row in rows.items()}
        for fold, row in rows.items():
            levels, sums = self._cross.of(group, fold)
            cross = np.zeros((size, len(self._codes)))
            cross[levels] = sums
            first, second, both = self._half.of(group, fold)
            half = csr_array((both, (first, second)), shape=(size, size))
            folds[fold] = Sigma(self._numbers(piece.values[row]), csr_array(cross), half)
        moments = self._moments(self.shifts[group], self.levels_of(group), folds, counts)
        return self.names(group), moments

    def names(self, group: int) -> tuple[str | None, ...]:
        return tuple(map(getitem, self.group_levels, self.cells[group].tolist()))

    def levels_of(self, group: int) -> Sequence[Sequence[str | None]]:
        """Of each category, those that a group's rows have."""
        return [
            [known[place] for place in cells.rows[starts[group] : starts[group + 1], 1].tolist()]
            for known, (cells, starts) in zip(self._sums.levels, self._levels, strict=False)
        ]

    @cached_property
    def level_counts(self) -> Ints:
        return sum((np.diff(starts) for _, starts in self._levels), np.zeros(len(self), np.int64))

    def has_rows(self, folds: Collection[int]) -> Flags:
        piece = self._sums.table[()]
        return np.bincount(self._group(piece), np.isin(piece.keys[OUT], list(folds))) > 0

    def stacked(self, groups: Ints) -> Floats:
        """Σ in full, by part and group, with zeros after a group's levels."""
        head = len(self._codes)
        size = head + int(self.level_counts[groups].max())
        sums = np.zeros((self._fold_count, len(groups), size, size))
        fold, group, rows = self._whole.of_many(groups)
        sums[fold, group, :head, :head] = self._numbers(self._sums.table[()].values[rows])
        fold, group, levels, cross = self._cross.of_many(groups)
        sums[fold, group, head + levels, :head] = sums[fold, group, :head, head + levels] = cross
        fold, group, first, second, half = self._half.of_many(groups)
        sums[fold, group, head + first, head + second] = half
        sums[fold, group, head + second, head + first] += half
        return sums

    @property
    def cells(self) -> Ints:
        """For each group, its places among `group_levels`."""
        return self._groups.rows if self.counts else np.empty((0, len(self._columns)), np.int64)

    @cached_property
    def pooled(self) -> Moments:
        """Of all the groups together, in the numbers alone."""
        piece, head = self._sums.table[()], len(self._codes)
        moves = (self.shifts - self._sums.shifts)[self._group(piece)]
        folds = {}
        for fold in self.counts:
            rows = np.flatnonzero(piece.keys[OUT] == fold)
            if moves.any():
                runs = np.array_split(rows, len(rows) * head**2 // _BATCH + 1)
                numbers = np.zeros((head, head))
                for run in runs:
                    numbers += _moved(self._numbers(piece.values[run]), moves[run]).sum(axis=0)
            else:
                numbers = self._numbers(piece.values[rows].sum(axis=0))
            folds[fold] = Sigma(numbers, csr_array((0, head)), csr_array((0, 0)))
        moments = self._moments(self._sums.shifts, [], folds, self.counts)
        return replace(moments, features=replace(moments.features, categories=()))

    def _moments(
        self,
        shifts: Floats,
        levels: Sequence[Sequence[str | None]],
        folds: dict[int, Sigma],
        counts: dict[int, float],
    ) -> Moments:
        identity = csr_array(eye_array(sum(map(len, levels)), format="csr"))
        features = replace(self.features, groups=())
        mean = self._sums.mean_weight
        return Moments(features, shifts, levels, folds, counts, 0, identity, 0, mean_weight=mean)

    def _numbers(self, values: Floats) -> Floats:
        return np.where(self._products >= 0, values.take(self._products, axis=-1), 0)

    @cached_property
    def _products(self) -> Ints:
        """Where each entry of h hᵀ is among the monomials, or -1."""
        places = self._sums.table[()].basis.find(self._codes[:, None] + self._codes)
        return np.where(self._held[:, None] & self._held, places, -1)

    @cached_property
    def _groups(self) -> DistinctRows:
        return DistinctRows([self._sums.table[()].keys[column] for column in self._columns])

    def _group(self, piece: KeyedSums) -> Ints:
        return self._groups.find([piece.keys[column] for column in self._columns])

    @cached_property
    def _levels(self) -> list[tuple[DistinctRows, Ints]]:
        """For each category: its pairs of group and level, and where each group's start."""
        pieces = (self._sums.table[c,] for c in self._categories)
        pairs = [
            DistinctRows([self._group(piece), piece.keys[c]]) for c, piece in enumerate(pieces)
        ]
        return [(own, np.searchsorted(own.rows[:, 0], np.arange(len(self) + 1))) for own in pairs]

    def _places(self, piece: KeyedSums, category: int) -> Ints:
        """Of each row's level, among all the levels of its group."""
        group, (cells, starts) = self._group(piece), self._levels[category]
        before = sum(np.diff(own).take(group) for _, own in self._levels[:category])
        return cells.find([group, piece.keys[category]]) - starts.take(group) + before

    def _runs(self, listed: Sequence[tuple[KeyedSums, tuple[Ints | Floats, ...]]]) -> "_Runs":
        runs = [self._group(piece) * self._fold_count + piece.keys[OUT] for piece, _ in listed]
        return _Runs(runs, [columns for _, columns in listed], len(self), self._fold_count)

    @cached_property
    def _whole(self) -> "_Runs":
        piece = self._sums.table[()]
        return self._runs([(piece, (np.arange(piece.size),))])

    @cached_property
    def _cross(self) -> "_Runs":
        listed = [(self._none, (np.empty(0, np.int64), np.empty((0, len(self._codes)))))]
        for c in self._categories:
            piece = self._sums.table[c,]
            listed.append(
                (piece, (self._places(piece, c), piece.columns(self._codes) * self._held))
            )
        return self._runs(listed)

    @cached_property
    def _half(self) -> "_Runs":
        listed = [(self._none, (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)))]
        for size in (1, 2):
            for subset in combinations(self._categories, size):
                piece = self._sums.table[subset]
                first, second = self._places(piece, subset[0]), self._places(piece, subset[-1])
                listed.append((piece, (first, second, piece.values[:, 0] * size / 2)))
        return self._runs(listed)

    @property
    def _none(self) -> KeyedSums:
        return self._sums.table[()].take(np.empty(0, np.int64))


def _moved(sums: Floats, moves: Floats) -> Floats:
    """A stack of sums of h hᵀ, with each one's `moves` added to the numbers that are present."""
    for _ in ("rows", "columns"):
        sums[:, VALUES] += moves[:, :, None] * (sums[:, :1] - sums[:, MISSING])
        sums = sums.mT
    return sums


class _Runs:
    """Columns whose rows are sorted by group and part."""

    def __init__(
        self, runs: list[Ints], columns: list[tuple[Ints | Floats, ...]], groups: int, folds: int
    ) -> None:
        self._folds = folds
        order, self._starts = sort_by(np.concatenate(runs), groups * self._folds)
        self._columns = [np.concatenate(own)[order] for own in zip(*columns, strict=True)]

    def of(self, group: int, fold: int) -> list[NDArray[Any]]:
        start, stop = self._starts[group * self._folds + fold :][:2]
        return [column[start:stop] for column in self._columns]

    def of_many(self, groups: Ints) -> list[NDArray[Any]]:
        """After two more columns: each row's part, and its group's place among these."""
        runs = (groups * self._folds + np.arange(self._folds)[:, None]).ravel()
        run, rows = spans(self._starts, runs)
        return [*np.divmod(run, len(groups)), *(column[rows] for column in self._columns)]

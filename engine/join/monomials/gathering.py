"""The sums of a query's trees, with their levels put in order and their tallies read off."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.join.column_stats import ColumnStats, too_great
from joinfit.engine.join.feature_blocks import missing_position, value_position
from joinfit.engine.join.levels import Levels
from joinfit.engine.join.monomials.basis import Codes, code_of
from joinfit.engine.join.monomials.elimination import Table
from joinfit.engine.join.monomials.evaluation import NO_LABEL, Evaluation
from joinfit.engine.join.monomials.pieces import OUT, KeyedSums
from joinfit.engine.join.monomials.space import MonomialSpace, invalid_variable
from joinfit.planner.features.roles import Features, bad_weight, not_finite
from joinfit.planner.tree.join_tree import JoinTree


@dataclass(frozen=True)
class MonomialSums:
    """For each subset of the categories, a piece: by part, by group and by their levels.

    A number is held less its shift, and as 0 where it is NULL. With a sample weight the sums are
    weighted, and scaled so that the mean weight is 1.
    """

    features: Features
    degree: int  # of the request
    shifts: Floats
    flags: Ints  # by slot: the variable that is 1 where it is NULL, or 0 if none is summed
    levels: Sequence[Sequence[str | None]]  # of each category and group, in order
    table: Table
    # For a category that is in no subset: another that is, and its level for each of that one's.
    determined: dict[int, tuple[int, Ints]]
    fixed: frozenset[int]  # the slots of numbers that are known to be constant within groups
    tallies: Floats  # the true count of rows, beside each row of the piece with no category
    mean_weight: float  # of the sample weights as given: every sum is divided by it
    unlabelled: float
    check: Callable[[float], None]  # refuses so many values, if memory_limit has no room for them
    plan: str = ""
    trees: Sequence[JoinTree] = ()

    @cached_property
    def counts(self) -> dict[int, float]:
        """The rows of each part, whatever their weights."""
        if not self.table:
            return {}
        totals = np.bincount(self.table[()].keys[OUT], self.tallies)
        return {fold: float(totals[fold]) for fold in np.flatnonzero(totals).tolist()}

    @property
    def size(self) -> int:
        return sum(piece.values.size for piece in self.table.values())

    def count(self, folds: Collection[int]) -> float:
        return sum(self.counts[fold] for fold in folds)

    @cached_property
    def value_codes(self) -> Codes:
        return code_of([value_position(slot) for slot in range(len(self.shifts))])

    def marginals(self, piece: KeyedSums) -> tuple[Floats, Floats, Floats]:
        """For each row of a piece and each slot: the weight that is not NULL, sum and squares."""
        missing = piece.columns(code_of(self.flags)) * (self.flags != 0)
        values = self.value_codes
        return piece.values[:, :1] - missing, piece.columns(values), piece.columns(values + values)

    def spread(self, folds: Collection[int]) -> ColumnStats:
        rows, (present, sums, squares) = 1.0, np.zeros((3, len(self.shifts)))
        if folds:
            piece = self.table[()].within(folds)
            rows = float(piece.values[:, 0].sum())
            present, sums, squares = (each.sum(axis=0) for each in self.marginals(piece))
        return ColumnStats.of(self.features, rows, self.shifts, present, sums, squares)

    column_stats = spread


def gather(
    ring: MonomialSpace,
    table: Table,
    evaluations: Sequence[Evaluation],
    shifts: Mapping[int, float],
    levels: Sequence[Levels],
) -> MonomialSums:
    features, slots = ring.features, range(len(ring.features.numbers))
    unlabelled = sum(evaluation.unlabelled for evaluation in evaluations)
    if table and (left := _unlabelled(table[()], features)).any():
        unlabelled += _tallies(table[()], features)[left].sum()
        table = {s: p.take(np.flatnonzero(~_unlabelled(p, features))) for s, p in table.items()}
        table = {} if left.all() else table
    tallies, mean_weight, summed = np.empty(0), 1.0, set()
    if table:
        _check_values(table[()], features)
        table, tallies, mean_weight = weighed(table, features)
        summed = set(table[()].basis.variables)

    images = _images(evaluations[0], levels)
    codes, places = [], []
    for c, each in enumerate(levels):
        used = np.zeros(each.count, np.bool_)
        if table:
            source, image = images.get(c, (c, np.arange(each.count)))
            used[image.take(table[() if c in ring.groups else (source,)].keys[source])] = True
        ordered = each.ordered()
        codes.append(ordered[used[ordered]])
        places.append(np.full(each.count, -1))
        places[c][codes[c]] = np.arange(len(codes[c]))
    for piece in table.values():
        piece.keys.update(
            {c: places[c].take(k) for c, k in piece.keys.items() if isinstance(c, int)}
        )

    same = evaluations[0].same_flags
    flags = [same.get(flag, flag) for flag in map(missing_position, slots)]
    return MonomialSums(
        features,
        ring.degree // 2,
        np.array([shifts.get(slot, 0.0) for slot in slots]),
        np.array([flag * (flag in summed) for flag in flags]),
        [each.labels(own) for each, own in zip(levels, codes, strict=True)],
        table,
        {c: (by, places[c][image[codes[by]]]) for c, (by, image) in images.items()},
        frozenset(slot for slot in slots if value_position(slot) in evaluations[0].fixed),
        tallies,
        mean_weight,
        float(unlabelled),
        ring.check,
    )


def weighed(table: Table, features: Features) -> tuple[Table, Floats, float]:
    """Return the table divided by the mean sample weight, its tallies, and that mean."""
    tallies = _tallies(table[()], features)
    if features.weight is None:
        return table, tallies, 1.0
    mean = float(table[()].values[:, 0].sum() / tallies.sum())
    scaled = {subset: replace(piece, values=piece.values / mean) for subset, piece in table.items()}
    return scaled, tallies, mean


def _unlabelled(piece: KeyedSums, features: Features) -> Flags:
    if features.target == "class":
        return np.asarray(piece.keys[len(features.categories)] == 0)  # the code of NULL
    return np.asarray(piece.keys[OUT] == NO_LABEL)


def _tallies(piece: KeyedSums, features: Features) -> Floats:
    """A weighted sum of the weights' reciprocals counts rows. An unusable weight is 1."""
    if features.weight is None:
        return piece.values[:, 0]
    slot = len(features.numbers)
    counts = piece.columns(code_of([value_position(slot), missing_position(slot)]))
    return np.asarray(counts.sum(axis=1).round())


def _check_values(piece: KeyedSums, features: Features) -> None:
    slots = range(len(features.numbers))
    if features.weight and piece.columns(code_of([missing_position(len(slots))])).any():
        raise bad_weight(features.weight)
    if (invalid := piece.columns(code_of(list(map(invalid_variable, slots)))).any(axis=0)).any():
        raise not_finite(features.numbers[invalid.argmax()])
    if not np.isfinite(piece.values).all():
        sizes = piece.columns(code_of(list(map(value_position, slots))) * np.uint64(2))
        raise too_great(features.numbers[np.nan_to_num(sizes, nan=np.inf).max(axis=0).argmax()])


def _images(evaluation: Evaluation, levels: Sequence[Levels]) -> dict[int, tuple[int, Ints]]:
    """For each determined category: the head of its chain, and its code for each of the head's."""
    images: dict[int, tuple[int, Ints]] = {}
    for dependency in reversed(evaluation.dependencies):
        cause = dependency.determinant
        image = np.zeros(levels[cause].count, np.int64)
        image[dependency.levels[0]] = dependency.levels[1]
        head, first = images.get(cause, (cause, np.arange(len(image))))
        images[dependency.determined] = head, image.take(first)
    return images

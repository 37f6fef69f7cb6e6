"""The sums of a query's trees, brought to one set of coordinates."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, eye_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.covariance.evaluation import Evaluation
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.covariance.totals import Totals
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.join.levels import Levels
from joinfit.planner.features.roles import Features, bad_weight
from joinfit.planner.holdout.split import UNLABELLED, fold_of

VALUES, MISSING = slice(1, None, 2), slice(2, None, 2)  # among the numbers of h


@dataclass(frozen=True)
class Moments:
    """For each part of the labelled rows, the sum of h hᵀ.

    h is 1; then for each number its value less its shift (0 where it is NULL) and whether it is
    NULL; then for each category the levels that the rows have. The levels of a category that
    another determines are left at 0 in the sums, and `expansion` gives them from the others.
    With a sample weight the sums are weighted, and scaled so that the mean weight is 1.
    """

    features: Features
    shifts: Floats
    levels: Sequence[Sequence[str | None]]
    folds: dict[int, Sigma]
    counts: dict[int, float]  # the rows of each part, whatever their weights
    unlabelled: float  # rows
    expansion: csr_array
    lost_digits: float  # to terms that cancel, in features that are sums of products
    moved: Floats | float = 0.0  # by slot: the squares that were summed about other shifts
    mean_weight: float = 1.0  # of the sample weights as given: every sum is divided by it
    plan: str = ""

    @property
    def wakes_blas(self) -> bool:
        """Whether a solve is large enough for BLAS to use its threads."""
        return bool(len(self.shifts) + self.offsets[-1] > 50)

    @cached_property
    def offsets(self) -> Ints:
        """Where each category starts among the levels, and where the last ends."""
        return np.cumsum([0, *map(len, self.levels)])

    def over(self, folds: Iterable[int]) -> Sigma:
        first, *others = (self.folds[fold] for fold in folds)
        return sum(others, first)

    def numbers(self, folds: Iterable[int]) -> Floats:
        """Just the numbers' block of `over`."""
        head = value_position(len(self.shifts))
        return sum((self.folds[fold].numbers for fold in folds), np.zeros((head, head)))

    def spread(self, folds: Iterable[int], dtype: DTypeLike = np.float64) -> ColumnStats:
        """Return the statistics of the numbers in these parts, computed in `dtype`."""
        sums = self.numbers(folds)
        firsts, squares = sums[CONSTANT].astype(dtype), sums.diagonal()[VALUES].astype(dtype)
        rows, present = float(firsts[CONSTANT]), firsts[CONSTANT] - firsts[MISSING]
        return ColumnStats.of(
            self.features, rows or 1.0, self.shifts, present, firsts[VALUES], squares
        )

    column_stats = spread
    sigma = over

    def count(self, folds: Iterable[int]) -> float:
        return sum(self.counts[fold] for fold in folds)

    def rows(self, folds: Iterable[int]) -> float:
        """By weight."""
        return float(sum(self.folds[fold].numbers[CONSTANT, CONSTANT] for fold in folds))


def gather(
    evaluations: Sequence[Evaluation], features: Features, levels: Sequence[Levels]
) -> Moments:
    count = len(features.numbers)
    shifts = np.zeros(count)
    for evaluation in reversed([each for each in evaluations if each.totals.cells]):
        known = [slot for slot in range(count) if slot in evaluation.shifts]
        shifts[known] = [evaluation.shifts[slot] for slot in known]

    codes = _codes_in_use(evaluations, levels)
    starts = np.cumsum([0, *map(len, codes)])
    size = int(starts[-1])
    places = {category: np.full(each.count, -1) for category, each in enumerate(levels)}
    for category, own in enumerate(codes):
        places[category][own] = starts[category] + np.arange(len(own))

    folds: dict[int, Sigma] = {}
    counts: dict[int, float] = defaultdict(float)
    lost, moved, expansion = 0.0, np.zeros(count), _identity(size)
    for evaluation in evaluations:
        moves = np.array([evaluation.shifts.get(slot, 0.0) for slot in range(count)]) - shifts
        expansion = _expansion(evaluation, places, starts)
        for cell in evaluation.totals.cells:
            counts[fold_of(cell)] += _count(evaluation.totals, cell, features)
            sigma = evaluation.totals.sigma(cell, value_position(evaluation.slots), places, size)
            if evaluation.monomials:
                sigma, cancelled = _of_features(sigma, evaluation.monomials.combinations, count)
                lost = max(lost, cancelled)
            elif features.weight is not None:
                sigma = sigma.with_numbers(np.eye(value_position(count), len(sigma.numbers)))
            if moves.any():
                moved += sigma.numbers.diagonal()[VALUES] * (moves != 0)
                sigma = _shifted(sigma, moves)
            if len(evaluations) > 1:
                # A dependency that holds in each branch of a union need not hold across them.
                sigma = sigma.with_levels(expansion)
            fold = fold_of(cell)
            folds[fold] = folds[fold] + sigma if fold in folds else sigma
    mean_weight = 1.0
    if features.weight is not None and folds:
        total = sum(sigma.numbers[CONSTANT, CONSTANT] for sigma in folds.values())
        mean_weight = float(total / sum(counts.values()))
        folds = {fold: sigma * (1 / mean_weight) for fold, sigma in folds.items()}
        moved /= mean_weight
    return Moments(
        features,
        shifts,
        [each.labels(own) for each, own in zip(levels, codes, strict=True)],
        dict(sorted(folds.items())),
        dict(sorted(counts.items())),
        sum(_count(evaluation.totals, UNLABELLED, features) for evaluation in evaluations),
        expansion if len(evaluations) == 1 else _identity(size),
        lost,
        moved,
        mean_weight,
    )


def _count(totals: Totals, cell: int, features: Features) -> float:
    if features.weight is None:
        return totals.first_moment(cell, CONSTANT)
    slot = len(features.numbers)
    unusable = totals.first_moment(cell, missing_position(slot))  # each weighs 1
    if unusable and cell != UNLABELLED:
        raise bad_weight(features.weight)
    return float(round(totals.first_moment(cell, value_position(slot)) + unusable))


def _codes_in_use(evaluations: Sequence[Evaluation], levels: Sequence[Levels]) -> list[Ints]:
    """Of each category, in order: the levels that are not only those of dangling rows."""
    used = [np.zeros(each.count, np.bool_) for each in levels]
    for evaluation in evaluations:
        own = [np.zeros(each.count, np.bool_) for each in levels]
        for category, flags in enumerate(own):
            for codes in evaluation.totals.levels_of(category):
                flags[codes] = True
        for dependency in reversed(evaluation.dependencies):
            causes, effects = dependency.levels
            own[dependency.determined][effects[own[dependency.determinant][causes]]] = True
        used = [a | b for a, b in zip(used, own, strict=True)]
    ordered = (each.ordered() for each in levels)
    return [codes[flags[codes]] for codes, flags in zip(ordered, used, strict=True)]


def _identity(size: int) -> csr_array:
    return csr_array(eye_array(size, format="csr"))


def _expansion(evaluation: Evaluation, places: dict[int, Ints], starts: Ints) -> csr_array:
    """A later dependency may determine the determinant of an earlier one."""
    size = int(starts[-1])
    expansion = _identity(size)
    for dependency in evaluation.dependencies:
        causes = places[dependency.determinant][dependency.levels[0]]
        effects = places[dependency.determined][dependency.levels[1]]
        used = (causes >= 0) & (effects >= 0)
        kept = np.r_[: starts[dependency.determined], starts[dependency.determined + 1] : size]
        rows, columns = np.append(kept, effects[used]), np.append(kept, causes[used])
        step = csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
        expansion = csr_array(expansion @ step)
    return expansion


def _of_features(
    sigma: Sigma, combinations: dict[int, dict[int, float]], count: int
) -> tuple[Sigma, float]:
    """From a tree's factors and monomials to the features; and the digits that cancel."""
    change = np.eye(value_position(count), len(sigma.numbers))
    for position, combination in combinations.items():
        change[position] = 0
        change[position, list(combination)] = list(combination.values())
    result = sigma.with_numbers(change)
    terms = (abs(change) @ np.sqrt(abs(sigma.numbers.diagonal()))) ** 2
    ratios = np.maximum(terms, 1e-150) / np.maximum(result.numbers.diagonal(), 1e-150)
    return result, float(np.log10(ratios[VALUES].max()))


def _shifted(sigma: Sigma, moves: Floats) -> Sigma:
    """With `moves` added to the numbers that are present.

    Presence is formed first, as its counts subtract exactly and their multiples would not.
    """
    flip, move = np.eye(len(sigma.numbers)), np.eye(len(sigma.numbers))
    flip[MISSING] *= -1
    flip[MISSING, CONSTANT] = 1
    move[VALUES, MISSING] = np.diag(moves)
    return sigma.with_numbers(flip).with_numbers(move).with_numbers(flip)

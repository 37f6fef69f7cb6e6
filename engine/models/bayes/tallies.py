"""Collecting each feature's sums by class, from a join's sums of monomials or from its rows.

A *shift* is a typical value, which is subtracted from a number before summing. A `Factor` is one
relation of a join that is too large to list (see `join/rows/factor.py`).
"""

from collections.abc import Callable, Collection, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import scatter_codes
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import FeatureTable
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.bayes._kernels import sum_by_class
from joinfit.memory import current_budget
from joinfit.planner.features.roles import Features

if TYPE_CHECKING:
    from joinfit.engine.join.monomials.sums import MonomialSums

_MAX_GATHERED = 1 << 23  # weights, one for each row and class, that are kept for one dimension
# As a count, a probability, its logarithm, and a stored weight with its level.
_BYTES_PER_COUNT = 100


class ClassMoments(NamedTuple):
    """The statistics of the numbers, over all rows and within each class."""

    overall: ColumnStats
    means: Floats  # shape (n_classes, n_numbers)
    variances: Floats  # likewise


@dataclass
class Tallies:
    """Weighted sums by class. The numbers are summed less a shift, so that few digits cancel."""

    shifts: Floats  # shape (n_classes, n_numbers); NaN where a class has had no value
    weights: Floats  # shape (n_classes,)
    # Shape (3, n_classes, n_numbers): the weight of the values that are not NULL, their sum, and
    # their sum of squares.
    numbers: Floats
    levels: list[Floats]  # for each category, shape (n_classes, n_levels)

    @classmethod
    def empty(cls, n_classes: int, n_numbers: int, levels: Sequence[Sized]) -> Self:
        """Make the tallies of no rows, or refuse a model that would not fit in memory."""
        n_levels = sum(map(len, levels))
        current_budget().require(
            _BYTES_PER_COUNT * n_classes * n_levels,
            f"a model of {n_levels:,} levels in each of {n_classes:,} classes",
            "use fewer of either",
        )
        return cls(
            np.full((n_classes, n_numbers), np.nan),
            np.zeros(n_classes),
            np.zeros((3, n_classes, n_numbers)),
            [np.zeros((n_classes, len(names))) for names in levels],
        )

    @classmethod
    def from_sums(cls, sums: "MonomialSums", folds: Collection[int]) -> Self:
        """Take the tallies of some folds from sums of monomials that are grouped by the label."""
        label = len(sums.features.categories)  # its position among the coded columns
        tallies = cls.empty(len(sums.levels[label]), len(sums.shifts), sums.levels[:label])
        tallies.shifts[:] = sums.shifts
        by_class = sums.table[()].within(folds)
        tallies.weights[by_class.keys[label]] = by_class.values[:, 0]
        tallies.numbers[:, by_class.keys[label]] = sums.marginals(by_class)
        for category, counts in enumerate(tallies.levels):
            by_level = sums.table[category,].within(folds)
            counts[by_level.keys[label], by_level.keys[category]] = by_level.values[:, 0]
        return tallies

    def add_rows(
        self, rows: JoinRows, folds: Collection[int], check_cancelled: Callable[[], None]
    ) -> None:
        """Add the rows of some folds. A sampled join has all its rows added, not the sample."""
        if rows.sampled:
            for root in rows.factorised:
                self._add_factorised(root, folds, check_cancelled)
        else:
            self._add_chunks(rows, folds, check_cancelled)

    @np.errstate(over="ignore", invalid="ignore")  # squares that overflow are refused afterwards
    def moments(self, features: Features) -> ClassMoments:
        """Compute the means and variances.

        A NULL counts as the mean over all classes, so that it says nothing of the class by itself.
        """
        present, sums, squares = self.numbers
        # To add the classes up, move their sums to one shift: that of the class with most values.
        common = np.nan_to_num(self.shifts[present.argmax(axis=0), np.arange(present.shape[1])])
        shifts = np.where(np.isnan(self.shifts), common, self.shifts)
        moves = shifts - common
        moved = present, sums + present * moves, squares + (2 * sums + present * moves) * moves
        overall = ColumnStats.of(features, self.weights.sum(), common, *np.sum(moved, axis=1))

        weights = np.where(self.weights > 0, self.weights, 1)[:, None]
        nulls = self.weights[:, None] - present
        nulls[nulls <= 1e-13 * weights] = 0  # so little is rounding error
        null_values = overall.offsets - moves  # the overall mean, less each class's shift
        offsets = (sums + nulls * null_values) / weights
        variances = np.maximum((squares + nulls * null_values**2) / weights - offsets**2, 0)
        return ClassMoments(overall, shifts + offsets, variances)

    def _add_factorised(
        self, root: Factor, folds: Collection[int], check_cancelled: Callable[[], None]
    ) -> None:
        """Weigh each relation's row by the rows of the join that contain it, a class at a time."""
        for label in range(len(self.weights)):
            check_cancelled()
            marginals = root.marginals(partial(_weights_in_class, root, folds, label))
            self.weights[label] += marginals[root].sum()
            for factor, weights in marginals.items():
                rows = np.flatnonzero(weights)
                self._add_features(factor.rows, rows, np.full(len(rows), label), weights[rows])

    def _add_chunks(
        self, join_rows: JoinRows, folds: Collection[int], check_cancelled: Callable[[], None]
    ) -> None:
        """Add listed rows. A dimension first gathers its rows' weights, to be read only once."""
        n_classes = len(self.weights)
        gathered = {
            dimension: np.zeros((dimension.size, n_classes))
            for dimension in join_rows.dimensions
            if dimension.size * n_classes <= _MAX_GATHERED
        }
        for chunk in join_rows.chunks_in(folds):
            check_cancelled()
            labels = chunk.label.astype(np.int64)
            self.weights += np.bincount(labels, chunk.weights, n_classes)
            for relation, linked in chunk.rows.reach():
                rows = np.arange(len(labels)) if linked is None else linked.astype(np.int64)
                if relation in gathered:
                    scatter_codes(gathered[relation], rows, chunk.weights, labels, None)
                else:
                    self._add_features(relation, rows, labels, chunk.weights)
            join_rows.store.release()
        for dimension, weights in gathered.items():
            entries = np.flatnonzero(weights)
            rows, labels = np.divmod(entries, n_classes)
            self._add_features(dimension, rows, labels, weights.take(entries))

    @np.errstate(over="ignore", invalid="ignore")
    def _add_features(
        self, relation: FeatureTable, rows: Ints, labels: Ints, weights: Floats | None
    ) -> None:
        """Add the features of some of a relation's rows, each with a class and a weight."""
        for codes, category in zip(relation.codes.T, relation.categories, strict=True):
            levels = codes.take(rows).astype(np.int64)
            scatter_codes(self.levels[category], labels, weights, levels, None)
        if columns := list(relation.number_columns):
            shifts = np.ascontiguousarray(self.shifts[:, columns])
            sums = sum_by_class(shifts, relation.numbers, rows, labels, weights)
            self.numbers[:, :, columns] += sums
            self.shifts[:, columns] = shifts


def _weights_in_class(root: Factor, folds: Collection[int], label: int, factor: Factor) -> Floats:
    """Return the sample weights of a relation's rows, with 0 for other classes and other folds."""
    weights = factor.weights_or_ones()
    if factor.label is not None:
        weights = weights * (factor.label == label)
    if factor is root:
        weights = weights * np.isin(root.entry, list(folds))
    return weights

"""What naive Bayes needs of a join: each feature's sums by class, from aggregates or from rows."""

from collections.abc import Callable, Collection, Sequence, Sized
from dataclasses import dataclass
from functools import partial

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import scatter_codes
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.monomials.gathering import MonomialSums
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import FeatureTable
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.bayes._numbers import tally
from joinfit.memory import current_budget
from joinfit.planner.features.roles import Features

_GATHERED = 1 << 23  # the most weights, by row and class, that are gathered on one dimension
_BYTES_PER_COUNT = 100  # as a count, a share, its logarithm, and a stored weight with its level


@dataclass
class Tallies:
    """Weighted sums, with a row for each class. Numbers are by slot, less their shifts."""

    shifts: Floats  # NaN where a class has had no value
    weights: Floats
    numbers: Floats  # three: the weight of the rows where each is not NULL, its sum, its squares
    levels: list[Floats]

    @np.errstate(over="ignore", invalid="ignore")
    def estimates(self, features: Features) -> tuple[ColumnStats, Floats, Floats]:
        """The spread over all the classes, and each class's means and variances.

        A NULL is the mean over all the classes, so that it tells nothing of the class by itself.
        """
        present, sums, squares = self.numbers
        common = np.nan_to_num(self.shifts[present.argmax(axis=0), np.arange(present.shape[1])])
        shifts = np.where(np.isnan(self.shifts), common, self.shifts)
        moves = shifts - common
        moved = present, sums + present * moves, squares + (2 * sums + present * moves) * moves
        spread = ColumnStats.of(features, self.weights.sum(), common, *np.sum(moved, axis=1))

        weights, fills = (
            np.where(self.weights > 0, self.weights, 1)[:, None],
            spread.offsets - moves,
        )
        missing = self.weights[:, None] - present
        missing[missing <= 1e-13 * weights] = 0  # what rounding leaves
        offsets = (sums + missing * fills) / weights
        variances = np.maximum((squares + missing * fills**2) / weights - offsets**2, 0)
        return spread, shifts + offsets, variances


def of_sums(sums: MonomialSums, folds: Collection[int]) -> Tallies:
    label = len(sums.features.categories)
    classes = len(sums.levels[label])
    _check_size(classes, sums.levels[:label])
    piece = sums.table[()].within(folds)
    weights, numbers = np.zeros(classes), np.zeros((3, classes, len(sums.shifts)))
    weights[piece.keys[label]] = piece.values[:, 0]
    numbers[:, piece.keys[label]] = sums.marginals(piece)
    levels = [np.zeros((classes, len(own))) for own in sums.levels[:label]]
    for category, counts in enumerate(levels):
        piece = sums.table[category,].within(folds)
        counts[piece.keys[label], piece.keys[category]] = piece.values[:, 0]
    return Tallies(np.tile(sums.shifts, (classes, 1)), weights, numbers, levels)


def of_blocks(
    blocks: JoinRows,
    folds: Collection[int],
    check_cancelled: Callable[[], None],
    before: Tallies | None = None,
) -> Tallies:
    """Exact on a join that is sampled, too. Those of other parts may be given, to be added to."""
    classes, slots = len(blocks.classes), len(blocks.features.numbers)
    if before is None:
        _check_size(classes, blocks.levels)
    tallies = before or Tallies(
        np.full((classes, slots), np.nan),
        np.zeros(classes),
        np.zeros((3, classes, slots)),
        [np.zeros((classes, len(own))) for own in blocks.levels],
    )
    for root in blocks.factorised:
        for label in range(classes):
            check_cancelled()
            marginals = root.marginals(partial(_weights, root, folds, label))
            tallies.weights[label] += marginals[root].sum()
            for factor, weights in marginals.items():
                rows = np.flatnonzero(weights)
                _add(tallies, factor.rows, rows, np.full(len(rows), label), weights[rows])
    if not blocks.sampled:
        _add_chunks(tallies, blocks, folds, check_cancelled)
    return tallies


def _check_size(classes: int, levels: Sequence[Sized]) -> None:
    count = sum(map(len, levels))
    what = f"a model of {count:,} levels in each of {classes:,} classes"
    current_budget().require(_BYTES_PER_COUNT * classes * count, what, "use fewer of either")


def _weights(root: Factor, folds: Collection[int], label: int, factor: Factor) -> Floats:
    """Of a factor's rows: 0 for those of other classes and parts."""
    weights = factor.weights_or_ones()
    if factor.label is not None:
        weights = weights * (factor.label == label)
    return weights * np.isin(root.entry, list(folds)) if factor is root else weights


def _add_chunks(
    tallies: Tallies, blocks: JoinRows, folds: Collection[int], check_cancelled: Callable[[], None]
) -> None:
    """A dimension's rows first gather their weights, so that their features are read once."""
    classes = len(tallies.weights)
    small = (each for each in blocks.dimensions if each.size * classes <= _GATHERED)
    gathered = {relation: np.zeros((relation.size, classes)) for relation in small}
    for chunk in blocks.of(folds):
        check_cancelled()
        labels = chunk.label.astype(np.int64)
        tallies.weights += np.bincount(labels, chunk.weights, classes)
        for relation, linked in chunk.rows.reach():
            rows = np.arange(len(labels)) if linked is None else linked.astype(np.int64)
            if relation in gathered:
                scatter_codes(gathered[relation], rows, chunk.weights, labels, None)
            else:
                _add(tallies, relation, rows, labels, chunk.weights)
        blocks.store.release()
    for relation, weights in gathered.items():
        places = np.flatnonzero(weights)
        _add(tallies, relation, *np.divmod(places, classes), weights.take(places))


@np.errstate(over="ignore", invalid="ignore")  # squares that overflow are refused at the end
def _add(
    tallies: Tallies, relation: FeatureTable, rows: Ints, labels: Ints, weights: Floats | None
) -> None:
    for column, category in enumerate(relation.categories):
        codes = relation.codes[:, column].take(rows).astype(np.int64)
        scatter_codes(tallies.levels[category], labels, weights, codes, None)
    if not relation.number_columns:
        return
    slots = list(relation.number_columns)
    shifts = np.ascontiguousarray(tallies.shifts[:, slots])
    tallies.numbers[:, :, slots] += tally(shifts, relation.numbers, rows, labels, weights)
    tallies.shifts[:, slots] = shifts

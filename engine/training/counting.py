"""How many rows some weighted rows stand for.

A default penalty is a prior that weighs as much as a fixed number of rows, so it must know how
many rows there are. Twelve rows from a GROUP BY, weighted by `count(*)`, may stand for a million.
The twelve are then the *listed* rows.
"""

from collections.abc import Collection
from fractions import Fraction
from math import lcm
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.training import thresholds

if TYPE_CHECKING:
    from joinfit.engine.join.monomials.sums import MonomialSums

_EXAMINED = 32  # how many weights, or sums of weights, are taken from each array of them
_SUMMING_ERROR = 1e-12  # relative
_LARGEST_COUNT = 1e11  # past this, that error hides whether a sum is a whole number
_LARGEST_DENOMINATOR = 10**7  # the digits of a float8 share cannot tell a larger one


class RowCount(NamedTuple):
    """The size of some weighted rows."""

    listed: float  # the rows that the query returns
    rows: float  # the rows that they stand for, which are never fewer
    are_counts: bool = False  # whether the weights are whole numbers of rows

    @property
    def repeats(self) -> bool:
        """Whether a row of the query mostly stands for several."""
        return self.rows >= thresholds.REPEATING_COUNT * self.listed

    def is_aggregated(self, unknowns: int) -> bool:
        """Whether holding out whole weighted rows would misjudge a model with this many unknowns.

        Before grouping, the rows that a weighted row stands for would be spread over every fold.
        The weighted row is in only one. That misleads when the grouping separates rows with the
        same features by their label, or when a level has only a few weighted rows.
        """
        are_few = self.listed < thresholds.FEWEST_LISTED_ROWS_PER_UNKNOWN * unknowns
        return self.repeats and (self.are_counts or are_few)


def rows_behind(data: "JoinRows | Moments | MonomialSums", folds: Collection[int]) -> RowCount:
    """Return how many rows the weighted rows of these folds stand for.

    That is the sum of their weights, unless it is less than their number. Weights that sum to at
    most 1 are not in rows at all. If they are whole multiples of one unit, as `count(*) / total`
    is, then that unit is a row.
    """
    listed = sum(data.counts[fold] for fold in folds)
    if data.features.weight is None:
        return RowCount(listed, listed)
    if isinstance(data, JoinRows):
        total, samples = _weights_of_rows(data, folds)
    elif isinstance(data, Moments):
        total, samples = _weights_of_moments(data, folds)
    else:
        total, samples = _weights_of_monomials(data, folds)

    if total <= 1 + 1e-6:
        units = _common_denominator(samples / total)
        return RowCount(listed, max(units, listed), units >= listed)
    samples = np.append(samples, total)
    are_whole = total < _LARGEST_COUNT and np.allclose(samples, samples.round(), _SUMMING_ERROR, 0)
    return RowCount(listed, max(round(total) if are_whole else total, listed), are_whole)


def _common_denominator(shares: Floats) -> int:
    """Return the least number that makes every share whole, or 0 if there is none."""
    fractions = {Fraction(share).limit_denominator(_LARGEST_DENOMINATOR) for share in shares}
    denominator = lcm(*(fraction.denominator for fraction in fractions))
    # Any one share is close to some fraction, and its complement has the same denominator.
    is_evidence = len(fractions - {0, 1}) > 2
    return denominator if is_evidence and denominator <= _LARGEST_DENOMINATOR else 0


# Each function below returns the total weight, and some of the weights or sums of them.


def _weights_of_rows(rows: JoinRows, folds: Collection[int]) -> tuple[float, Floats]:
    if not rows.sampled:
        chunks = rows.chunks_in(folds)
        total = sum(rows.map(lambda chunk: chunk.weights_or_ones().sum(), chunks))
        return float(total), _spaced_sample(
            [chunk.weights_or_ones() for chunk in chunks[:_EXAMINED]]
        )
    by_root_row = [
        root.upward(lambda factor: factor.weights_or_ones())[root][np.isin(root.entry, list(folds))]
        for root in rows.factorised
    ]
    return float(sum(weights.sum() for weights in by_root_row)), _spaced_sample(by_root_row)


def _weights_of_moments(moments: Moments, folds: Collection[int]) -> tuple[float, Floats]:
    by_fold = np.array([moments.rows([fold]) for fold in folds])
    by_level = [moments.folds[fold].level_counts for fold in folds]
    scale = moments.mean_weight
    return float(scale * by_fold.sum()), scale * _spaced_sample([by_fold, *by_level])


def _weights_of_monomials(sums: "MonomialSums", folds: Collection[int]) -> tuple[float, Floats]:
    # Imported here, so that the monomials are not loaded for every model.
    from joinfit.engine.join.monomials.keyed_sums import OUT

    weights = {
        subset: keyed_sums.values[np.isin(keyed_sums.keys[OUT], list(folds)), 0]
        for subset, keyed_sums in sums.table.items()
        if len(subset) <= 1
    }
    scale = sums.mean_weight
    return float(scale * weights[()].sum()), scale * _spaced_sample([*weights.values()])


def _spaced_sample(arrays: list[Floats]) -> Floats:
    """Return the distinct values among a few that are spread evenly over each array."""
    spaced = [array[:: len(array) // _EXAMINED + 1] for array in arrays]
    return np.unique(np.concatenate(spaced)).astype(np.float64)

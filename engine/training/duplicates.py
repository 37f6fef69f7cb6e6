"""Finding the columns that repeat an earlier one.

Two numbers are duplicates if they differ only in units and origin, and two categories if they
differ only in the names of their levels. Columns are compared by fingerprints. A fingerprint is the
product of a column with one random vector, where a number's column is standardised, and a level's
is its indicator. Each model gets them from whatever it holds: rows, or their sums of products.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.training.thresholds import DUPLICATE_TOLERANCE
from joinfit.planner.features.roles import Feature, Features

if TYPE_CHECKING:
    from joinfit.engine.design.covariance import CovarianceDesign
    from joinfit.engine.design.polynomial import PolynomialDesign

_PROBED_ROWS = 200  # nearly all columns differ in so few, and are read no further


class ColumnFingerprints(NamedTuple):
    """A number for each column of the design, which is the same for equal columns."""

    numbers: Floats  # for each of `Features.numbers`; 0 for a constant
    levels: Sequence[Floats]  # for each category, by level; 0 for a level that no row has


def find(
    features: Features, fingerprints: ColumnFingerprints, rows: float
) -> dict[Feature, Feature]:
    """Return each duplicate column, with the earliest one that it repeats."""
    if rows <= 2:  # any two columns that vary are then alike
        return {}
    varying = np.flatnonzero(fingerprints.numbers[1:]) + 1
    # Categories with one level, or with a level for each row, have notices of their levels.
    level_counts = map(np.count_nonzero, fingerprints.levels)
    informative = [category for category, count in enumerate(level_counts) if 1 < count < rows]
    numbers = _equal_numbers(fingerprints.numbers, varying.tolist())
    categories = _equal_categories(fingerprints.levels, informative)
    return {
        **{features.numbers[copy]: features.numbers[first] for copy, first in numbers.items()},
        **{features.categories[c]: features.categories[first] for c, first in categories.items()},
    }


def among_rows(join_rows: JoinRows) -> dict[Feature, Feature]:
    """Find duplicate columns from the rows. Only those that agree on a sample are read in full."""
    features, first = join_rows.features, join_rows.chunks[0].rows
    columns, categories = range(1, len(features.numbers)), range(len(features.categories))
    probe = np.arange(0, first.size, first.size // _PROBED_ROWS + 1, dtype=np.int32)
    fingerprints = _fingerprints(join_rows, [(first, probe)], columns, categories)
    numbers = _equal_numbers(fingerprints.numbers, columns)
    equal_categories = _equal_categories(fingerprints.levels, categories)
    if not (numbers or equal_categories):
        return {}
    all_rows = [(chunk.rows, None) for chunk in join_rows.chunks]
    fingerprints = _fingerprints(
        join_rows, all_rows, _involved(numbers), _involved(equal_categories)
    )
    return find(features, fingerprints, sum(chunk.rows.size for chunk in join_rows.chunks))


def in_covariance(design: "CovarianceDesign") -> dict[Feature, Feature]:
    """Find duplicate columns from XᵀWX times a random vector, where they have equal entries."""
    system, columns = design.system, design.used_columns
    # Each number is brought to unit variance, or to 0 if it is constant.
    rescalings = design.scales / np.where(design.stats.constant, np.inf, design.deviations)
    number_span = slice(int(system.intercept), system.number_count)
    noise = np.random.default_rng(0).random(len(system.target)) - 0.5
    noise[number_span] *= rescalings[columns]
    products = system.dot(noise).astype(np.float64)
    numbers = np.zeros(len(rescalings))
    numbers[columns] = products[number_span] * rescalings[columns]
    levels = np.split(products[system.number_count :], system.category_starts[1:])[:-1]
    return find(design.moments.features, ColumnFingerprints(numbers, levels), design.row_count)


def in_polynomial(design: "PolynomialDesign") -> dict[Feature, Feature]:
    """Find duplicate columns as `in_covariance` does, from a polynomial's terms of degree 1."""
    sums, stats, starts = design.sums, design.stats, design.factor_starts
    linear_terms = np.flatnonzero(np.count_nonzero(design.factors, axis=1) == 1)
    columns = design.factors[linear_terms].max(axis=1)
    rescalings = np.ones(starts[-1])
    deviations = np.sqrt(np.where(stats.constant, np.inf, stats.variances))
    rescalings[: starts[0]] = design.scales / deviations
    noise, products = np.zeros(len(design.factors)), np.zeros(starts[-1])
    noise[linear_terms] = (np.random.default_rng(0).random(len(columns)) - 0.5) * rescalings[
        columns
    ]
    products[columns] = design.system.dot(noise)[linear_terms] * rescalings[columns]
    numbers, *levels = np.split(products, starts[:-1])
    return find(sums.features, ColumnFingerprints(numbers, levels), sums.count(sums.counts))


def _involved(pairs: Mapping[int, int]) -> set[int]:
    return {*pairs, *pairs.values()}


def _equal_numbers(fingerprints: Floats, columns: Sequence[int]) -> dict[int, int]:
    """Map each of these columns to the first whose fingerprint is the same but for its sign."""
    sizes = abs(fingerprints[list(columns)])
    equal = abs(sizes[:, None] - sizes) <= DUPLICATE_TOLERANCE * sizes
    firsts = {
        column: columns[int(row.argmax())] for column, row in zip(columns, equal, strict=True)
    }
    return {column: first for column, first in firsts.items() if first < column}


def _equal_categories(fingerprints: Sequence[Floats], categories: Iterable[int]) -> dict[int, int]:
    """Map each of these categories to the first whose levels have the same set of fingerprints."""
    originals: dict[int, Floats] = {}
    found = {}
    for category in categories:
        levels = np.sort(fingerprints[category][fingerprints[category] != 0])
        tolerance = DUPLICATE_TOLERANCE * abs(levels).max(initial=0)
        for earlier, other in originals.items():
            if len(other) == len(levels) and (abs(levels - other) <= tolerance).all():
                found[category] = earlier
                break
        else:
            originals[category] = levels
    return found


@np.errstate(over="ignore", invalid="ignore")  # a number too large to square matches no other
def _fingerprints(
    join_rows: JoinRows,
    pieces: Iterable[tuple[FeatureTable, Codes | None]],
    columns: Container[int],
    categories: Iterable[int],
) -> ColumnFingerprints:
    """Return the fingerprints of some columns.

    Each of the `pieces` is a table with the indices of the rows to read, or None for all its rows.
    """
    features, random = join_rows.features, np.random.default_rng(0)
    shifts = np.full(len(features.numbers), np.nan)
    sums, with_noise = np.zeros((3, len(shifts))), np.zeros((2, len(shifts)))
    by_level = {category: np.zeros(len(join_rows.levels[category])) for category in categories}
    count = 0
    for root, rows in pieces:
        noise = random.random(root.size if rows is None else len(rows)) - 0.5
        count += len(noise)
        for relation, reached in root.reach(rows):
            for column, stored in zip(relation.number_columns, relation.numbers.T, strict=True):
                if column in columns:
                    values = _taken(stored, reached)
                    present = ~np.isnan(values)
                    if np.isnan(shifts[column]):
                        shifts[column] = values[present.argmax()]
                    values, their_noise = values[present] - shifts[column], noise[present]
                    sums[:, column] += len(values), values.sum(), values @ values
                    with_noise[:, column] += their_noise.sum(), their_noise @ values
            for category, codes in zip(relation.categories, relation.codes.T, strict=True):
                if category in by_level:
                    np.add.at(by_level[category], _taken(codes, reached), noise)
        join_rows.store.release()
    stats = ColumnStats.of(features, count, np.nan_to_num(shifts), *sums)
    centred = with_noise[1] - stats.offsets * with_noise[0]
    numbers = centred / np.sqrt(np.where(stats.constant, np.inf, stats.variances))
    levels = [by_level.get(category, np.empty(0)) for category in range(len(features.categories))]
    return ColumnFingerprints(numbers, levels)


def _taken(column: NDArray[Any], rows: Codes | None) -> NDArray[Any]:
    return column if rows is None else column[rows]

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
from joinfit.planner.features.roles import Feature, Features

if TYPE_CHECKING:
    from joinfit.engine.design.covariance import CovarianceDesign
    from joinfit.engine.design.polynomial import PolynomialDesign

_TOLERANCE = 1e-9
_PROBED_ROWS = 200  # nearly all columns differ in so few, and are read no further


class Fingerprints(NamedTuple):
    numbers: Floats  # by slot; 0 for a constant
    levels: Sequence[Floats]  # by category; 0 for a level that no row has


def find(features: Features, prints: Fingerprints, rows: float) -> dict[Feature, Feature]:
    """Return each duplicate column, with the earliest one that it repeats."""
    if rows <= 2:  # any two columns that vary are then alike
        return {}
    varying = np.flatnonzero(prints.numbers[1:]) + 1
    # Categories with one level, or with a level for each row, have notices of their own.
    informative = [c for c, own in enumerate(prints.levels) if 1 < np.count_nonzero(own) < rows]
    numbers = _equal_numbers(prints.numbers, varying.tolist())
    categories = _equal_categories(prints.levels, informative)
    return {
        **{features.numbers[copy]: features.numbers[first] for copy, first in numbers.items()},
        **{features.categories[c]: features.categories[first] for c, first in categories.items()},
    }


def among_rows(blocks: JoinRows) -> dict[Feature, Feature]:
    """Like `find`, from the rows. All of them are read only for columns that agree on a few."""
    features, first = blocks.features, blocks.chunks[0].rows
    slots, categories = range(1, len(features.numbers)), range(len(features.categories))
    probe = np.arange(0, first.size, first.size // _PROBED_ROWS + 1, dtype=np.int32)
    prints = _fingerprints(blocks, [(first, probe)], slots, categories)
    numbers = _equal_numbers(prints.numbers, slots)
    coded = _equal_categories(prints.levels, categories)
    if not (numbers or coded):
        return {}
    every = [(chunk.rows, None) for chunk in blocks.chunks]
    prints = _fingerprints(blocks, every, _involved(numbers), _involved(coded))
    return find(features, prints, sum(chunk.rows.size for chunk in blocks.chunks))


def in_covariance(design: "CovarianceDesign") -> dict[Feature, Feature]:
    """Like `find`, from XᵀWX times a random vector: equal columns have equal rows there."""
    system, columns = design.system, design.used_columns
    # Each number is brought to unit variance, or to 0 if it is constant.
    factors = design.scales / np.where(design.stats.constant, np.inf, design.deviations)
    of_numbers = slice(int(system.intercept), system.number_count)
    noise = np.random.default_rng(0).random(len(system.target)) - 0.5
    noise[of_numbers] *= factors[columns]
    products = system.dot(noise).astype(np.float64)
    numbers = np.zeros(len(factors))
    numbers[columns] = products[of_numbers] * factors[columns]
    levels = np.split(products[system.number_count :], system.category_starts[1:])[:-1]
    return find(design.moments.features, Fingerprints(numbers, levels), design.row_count)


def in_polynomial(design: "PolynomialDesign") -> dict[Feature, Feature]:
    """Like `in_covariance`, from the terms of degree 1 of a polynomial."""
    sums, stats, starts = design.sums, design.stats, design.factor_starts
    linear_terms = np.flatnonzero(np.count_nonzero(design.factors, axis=1) == 1)
    columns = design.factors[linear_terms].max(axis=1)
    factors = np.ones(starts[-1])
    deviations = np.sqrt(np.where(stats.constant, np.inf, stats.variances))
    factors[: starts[0]] = design.scales / deviations
    noise, products = np.zeros(len(design.factors)), np.zeros(starts[-1])
    noise[linear_terms] = (np.random.default_rng(0).random(len(columns)) - 0.5) * factors[columns]
    products[columns] = design.system.dot(noise)[linear_terms] * factors[columns]
    numbers, *levels = np.split(products, starts[:-1])
    return find(sums.features, Fingerprints(numbers, levels), sums.count(sums.counts))


def _involved(pairs: Mapping[int, int]) -> set[int]:
    return {*pairs, *pairs.values()}


def _equal_numbers(prints: Floats, slots: Sequence[int]) -> dict[int, int]:
    sizes = abs(prints[list(slots)])
    equal = abs(sizes[:, None] - sizes) <= _TOLERANCE * sizes
    firsts = {slot: slots[int(row.argmax())] for slot, row in zip(slots, equal, strict=True)}
    return {slot: first for slot, first in firsts.items() if first < slot}


def _equal_categories(prints: Sequence[Floats], categories: Iterable[int]) -> dict[int, int]:
    originals: dict[int, Floats] = {}
    found = {}
    for category in categories:
        own = np.sort(prints[category][prints[category] != 0])
        tolerance = _TOLERANCE * abs(own).max(initial=0)
        for earlier, other in originals.items():
            if len(other) == len(own) and (abs(own - other) <= tolerance).all():
                found[category] = earlier
                break
        else:
            originals[category] = own
    return found


@np.errstate(over="ignore", invalid="ignore")  # a number too large to square matches no other
def _fingerprints(
    blocks: JoinRows,
    pieces: Iterable[tuple[FeatureTable, Codes | None]],
    slots: Container[int],
    categories: Iterable[int],
) -> Fingerprints:
    """Return the fingerprints of some columns, over some rows of each piece. None is all rows."""
    features, random = blocks.features, np.random.default_rng(0)
    shifts = np.full(len(features.numbers), np.nan)
    sums, with_noise = np.zeros((3, len(shifts))), np.zeros((2, len(shifts)))
    by_level = {category: np.zeros(len(blocks.levels[category])) for category in categories}
    count = 0
    for root, rows in pieces:
        noise = random.random(root.size if rows is None else len(rows)) - 0.5
        count += len(noise)
        for relation, reached in root.reach(rows):
            for slot, column in zip(relation.number_columns, relation.numbers.T, strict=True):
                if slot in slots:
                    values = _taken(column, reached)
                    present = ~np.isnan(values)
                    if np.isnan(shifts[slot]):
                        shifts[slot] = values[present.argmax()]
                    values, own = values[present] - shifts[slot], noise[present]
                    sums[:, slot] += len(own), values.sum(), values @ values
                    with_noise[:, slot] += own.sum(), own @ values
            for category, codes in zip(relation.categories, relation.codes.T, strict=True):
                if category in by_level:
                    np.add.at(by_level[category], _taken(codes, reached), noise)
        blocks.store.release()
    spread = ColumnStats.of(features, count, np.nan_to_num(shifts), *sums)
    centred = with_noise[1] - spread.offsets * with_noise[0]
    numbers = centred / np.sqrt(np.where(spread.constant, np.inf, spread.variances))
    levels = [by_level.get(category, np.empty(0)) for category in range(len(features.categories))]
    return Fingerprints(numbers, levels)


def _taken(column: NDArray[Any], rows: Codes | None) -> NDArray[Any]:
    return column if rows is None else column[rows]

"""Notices about columns that can add nothing to a model."""

from collections.abc import Iterator, Sequence

import numpy as np

from joinfit.engine.models.linear.design import Design
from joinfit.engine.training import duplicates
from joinfit.engine.training.notices import ColumnSummary, column_notices


def notices(design: Design, collinear: Sequence[int]) -> Iterator[str]:
    return column_notices(summarise_design(design, collinear))


def summarise_design(design: Design, collinear: Sequence[int] = ()) -> ColumnSummary:
    """Summarise a design's columns. `collinear` are unknowns that the solver could not separate."""
    features, lead = design.moments.features, int(design.system.intercept)
    return ColumnSummary(
        features,
        design.spread.constant,
        design.spread.all_null,
        [len(levels) for levels in design.levels],
        design.count,
        duplicates.find(features, _fingerprints(design), design.count),
        [features.numbers[design.slots[i - lead]] for i in collinear if i >= lead],
    )


def _fingerprints(design: Design) -> duplicates.Fingerprints:
    """Multiply the normal equations by a random vector: equal columns have equal rows there."""
    system, slots = design.system, design.slots
    # Each number is brought to unit variance, or to 0 if it is constant.
    factors = design.scales / np.where(design.spread.constant, np.inf, design.deviations)
    own = slice(int(system.intercept), system.numbers)
    noise = np.random.default_rng(0).random(len(system.target)) - 0.5
    noise[own] *= factors[slots]
    products = system.dot(noise).astype(np.float64)
    numbers = np.zeros(len(factors))
    numbers[slots] = products[own] * factors[slots]
    levels = np.split(products[system.numbers :], system.categories[1:])[:-1]
    return duplicates.Fingerprints(numbers, levels)

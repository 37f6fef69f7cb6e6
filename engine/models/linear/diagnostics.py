"""Notices about columns that can add nothing to a model."""

from collections.abc import Iterator, Sequence

import numpy as np

from joinfit.engine.models.linear.design import Design
from joinfit.engine.training import duplicates
from joinfit.engine.training.notices import of_constants, of_copies, of_level_count


def notices(design: Design, collinear: Sequence[int]) -> Iterator[str]:
    """`collinear` are the unknowns that the solver could not tell apart."""
    features, lead = design.moments.features, int(design.system.intercept)
    yield from of_constants(features, design.spread.constant, design.spread.all_null)
    for feature, levels in zip(features.categories, design.levels, strict=True):
        if notice := of_level_count(feature, len(levels), design.count):
            yield notice
    copies = duplicates.find(features, _fingerprints(design), design.count)
    yield from of_copies(copies)

    numbers = (features.numbers[design.slots[i - lead]] for i in collinear if i >= lead)
    paired = {*copies, *copies.values()}
    if listed := ", ".join(f'"{feature.name}"' for feature in numbers if feature not in paired):
        yield f"collinear with other features, so given the weights of least norm: {listed}"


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

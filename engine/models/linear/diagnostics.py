"""Notices about columns that can add nothing to a model."""

from collections.abc import Iterator, Sequence

import numpy as np

from joinfit.engine.models.linear.design import Design
from joinfit.engine.models.notices import duplicate, of_constants, of_level_count


def notices(design: Design, collinear: Sequence[int]) -> Iterator[str]:
    yield from of_numbers(design, collinear)
    yield from _of_categories(design)


def of_numbers(design: Design, collinear: Sequence[int]) -> Iterator[str]:
    features, lead = design.moments.features, int(design.system.intercept)
    yield from of_constants(features, design.spread.constant, design.spread.all_null)

    numbers = [features.numbers[slot] for slot in design.slots]
    block = design.system.sigma.numbers[lead:, lead:].astype(float)
    spread = np.sqrt(block.diagonal())
    twins = np.triu(np.abs(block) >= (1 - 1e-11) * np.outer(spread, spread), 1)
    for j in np.flatnonzero(twins.any(axis=0)).tolist():
        yield duplicate(numbers[j], numbers[twins[:, j].argmax()])
    paired = twins.any(axis=0) | twins.any(axis=1)
    if tied := [numbers[i - lead] for i in collinear if i >= lead and not paired[i - lead]]:
        listed = ", ".join(f'"{feature.name}"' for feature in tied)
        yield f"collinear with other features, so given the weights of least norm: {listed}"


def _of_categories(design: Design) -> Iterator[str]:
    categories, system = design.moments.features.categories, design.system
    bounds = system.categories
    spans = [
        span[system.level_counts[span] > 0] for span in map(np.arange, bounds[:-1], bounds[1:])
    ]
    counts = [np.sort(system.level_counts[span]) for span in spans]
    for j, (feature, span) in enumerate(zip(categories, spans, strict=True)):
        if notice := of_level_count(feature, len(span), design.count):
            yield notice
        if len(span) == 1:
            continue
        for i in range(j):
            alike = len(spans[i]) == len(span) and np.allclose(counts[i], counts[j])
            if alike and system.between(spans[i], span).nnz == len(span):
                yield duplicate(feature, categories[i])
                break

"""Notices about columns that can add nothing to a model."""

from collections.abc import Iterator, Sequence

import numpy as np

from joinfit.engine.models.linear.design import Design


def notices(design: Design, collinear: Sequence[int]) -> Iterator[str]:
    yield from of_numbers(design, collinear)
    yield from _of_categories(design)


def of_numbers(design: Design, collinear: Sequence[int]) -> Iterator[str]:
    numbers, lead = design.moments.features.numbers, int(design.system.intercept)
    first = int(design.moments.features.target != "number")
    for slot in np.flatnonzero(design.constant[first:]) + first:
        what = "is NULL in every row" if design.all_null[slot] else "is constant"
        yield f'{"the label" if slot == 0 else "column"} "{numbers[slot].name}" {what}'

    names = [numbers[slot].name for slot in design.slots]
    block = design.system.sigma.numbers[lead:, lead:].astype(float)
    spread = np.sqrt(block.diagonal())
    twins = np.triu(np.abs(block) >= (1 - 1e-11) * np.outer(spread, spread), 1)
    for j in np.flatnonzero(twins.any(axis=0)).tolist():
        yield f'column "{names[j]}" duplicates "{names[twins[:, j].argmax()]}"'
    paired = twins.any(axis=0) | twins.any(axis=1)
    if tied := [names[i - lead] for i in collinear if i >= lead and not paired[i - lead]]:
        listed = ", ".join(f'"{name}"' for name in tied)
        yield f"collinear with other features, so given the weights of least norm: {listed}"


def _of_categories(design: Design) -> Iterator[str]:
    categories, system = design.moments.features.categories, design.system
    bounds = system.categories
    spans = [
        span[system.level_counts[span] > 0] for span in map(np.arange, bounds[:-1], bounds[1:])
    ]
    counts = [np.sort(system.level_counts[span]) for span in spans]
    for j, (feature, span) in enumerate(zip(categories, spans, strict=True)):
        if len(span) == 1:
            yield f'column "{feature.name}" has only one level'
            continue
        if len(span) == design.count > 10:
            yield f'column "{feature.name}" is different in every row: should it be in id_columns?'
        for i in range(j):
            alike = len(spans[i]) == len(span) and np.allclose(counts[i], counts[j])
            if alike and system.between(spans[i], span).nnz == len(span):
                yield f'column "{feature.name}" duplicates "{categories[i].name}"'
                break

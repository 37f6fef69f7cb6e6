"""Notices about columns that can add nothing to a model."""

from collections.abc import Iterator

import numpy as np

from joinfit.engine.evaluator.blocks import Ints
from joinfit.engine.models.linear.design import Design


def notices(design: Design, collinear: Ints) -> Iterator[str]:
    features, system = design.moments.features, design.system
    for slot in np.flatnonzero(design.constant):
        what = "is NULL in every row" if design.all_null[slot] else "is constant"
        yield f'{"the label" if slot == 0 else "column"} "{features.numbers[slot].name}" {what}'
    levels = np.diff(system.categories)
    for feature, count in zip(features.categories, levels, strict=True):
        if count == 1:
            yield f'column "{feature.name}" has only one level'
        elif count == design.rows > 10:
            yield f'column "{feature.name}" is different in every row: should it be in id_columns?'

    lead, end = int(system.intercept), system.categories[0]
    names = [features.numbers[slot].name for slot in design.slots]
    block = system.matrix[lead:end, lead:end].toarray().astype(float)
    spread = np.sqrt(block.diagonal())
    twins = np.triu(np.abs(block) >= (1 - 1e-11) * np.outer(spread, spread), 1)
    for j in np.flatnonzero(twins.any(axis=0)).tolist():
        yield f'column "{names[j]}" duplicates "{names[twins[:, j].argmax()]}"'
    paired = twins.any(axis=0) | twins.any(axis=1)
    if tied := [names[i - lead] for i in collinear if lead <= i < end and not paired[i - lead]]:
        listed = ", ".join(f'"{name}"' for name in tied)
        yield f"collinear with other features, so given the weights of least norm: {listed}"

    for j, feature in enumerate(features.categories):
        own = slice(*system.categories[j : j + 2])
        for i in np.flatnonzero((levels[:j] == levels[j]) & (levels[j] > 1)):
            if system.matrix[own, slice(*system.categories[i : i + 2])].nnz == levels[j]:
                yield f'column "{feature.name}" duplicates "{features.categories[i].name}"'
                break

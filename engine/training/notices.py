"""Notices about columns that can add nothing to a model, whatever its type."""

from collections.abc import Iterator, Mapping, Sequence, Sized

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.training import duplicates
from joinfit.planner.features.roles import Feature, Features


def constant(feature: Feature, all_null: bool, label: bool = False) -> str:
    what = "is NULL in every row" if all_null else "is constant"
    return f'{"the label" if label else "column"} "{feature.name}" {what}'


def duplicate(copy: Feature, original: Feature) -> str:
    return f'column "{copy.name}" duplicates "{original.name}"'


def of_level_count(feature: Feature, levels: int, rows: float | None = None) -> str | None:
    if levels == 1:
        return f'column "{feature.name}" has only one level'
    if levels == rows and levels > 10:
        return f'column "{feature.name}" is different in every row: should it be in id_columns?'
    return None


def of_constants(
    features: Features, is_constant: NDArray[np.bool_], all_null: NDArray[np.bool_]
) -> Iterator[str]:
    """The flags are by slot."""
    for slot in range(features.target != "number", len(features.numbers)):
        if is_constant[slot]:
            yield constant(features.numbers[slot], all_null[slot], label=slot == 0)


def of_levels(features: Features, levels: Sequence[Sized], rows: float) -> Iterator[str]:
    for feature, own in zip(features.categories, levels, strict=True):
        if notice := of_level_count(feature, len(own), rows):
            yield notice


def of_copies(copies: Mapping[Feature, Feature]) -> Iterator[str]:
    """Yield a notice for each duplicate column, given with the one that it repeats."""
    for copy, original in copies.items():
        yield duplicate(copy, original)


def of_duplicates(blocks: JoinRows) -> Iterator[str]:
    """Yield a notice for each column of these rows that repeats an earlier one."""
    return of_copies(duplicates.among_rows(blocks))

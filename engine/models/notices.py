"""Notices about columns that can add nothing to a model, whatever its type."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.normalised.blocks import Blocks
from joinfit.engine.normalised.relation import Codes, Relation
from joinfit.planner.features import Feature, Features

_PROBED_ROWS = 200  # nearly all columns differ in so few, and are read no further

Key = tuple[bool, int]  # whether it is a category, and its place among those or the numbers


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


def of_duplicates(blocks: Blocks) -> Iterator[str]:
    """A notice for each column that repeats an earlier one."""
    features, first = blocks.features, blocks.chunks[0].rows
    groups = [
        [(False, slot) for slot in range(1, len(features.numbers))],
        [(True, category) for category in range(len(features.categories))],
    ]
    probe = np.arange(0, first.size, first.size // _PROBED_ROWS + 1, dtype=np.int32)
    groups = _still_equal(groups, first, probe, blocks)
    for chunk in blocks.chunks:
        if groups:
            groups = _still_equal(groups, chunk.rows, None, blocks)
            blocks.store.release()
    for group in groups:
        owners = ((features.categories if coded else features.numbers)[i] for coded, i in group)
        original, *copies = owners
        yield from (duplicate(copy, original) for copy in copies)


def _still_equal(
    groups: list[list[Key]], root: Relation, rows: Codes | None, blocks: Blocks
) -> list[list[Key]]:
    """Splits each group by its columns' values in these rows."""
    homes = {
        (coded, place): (relation.codes[:, i] if coded else relation.numbers[:, i], reached)
        for relation, reached in root.reach(rows)
        for coded, places in ((False, relation.slots), (True, relation.categories))
        for i, place in enumerate(places)
    }
    alike: dict[tuple[int, int, bytes], list[Key]] = defaultdict(list)
    for number, group in enumerate(groups):
        for coded, place in group:
            column, reached = homes[coded, place]
            values: NDArray[Any] = column if reached is None else column[reached]
            levels = len(blocks.levels[place]) if coded else 0
            alike[number, levels, values.tobytes()].append((coded, place))
    return [group for group in alike.values() if len(group) > 1]

"""Notices about columns that can add nothing to a model, whatever its type."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.normalised.blocks import Blocks
from joinfit.engine.normalised.relation import Codes, Relation
from joinfit.planner.features import Features

_PROBED_ROWS = 200  # nearly all columns differ in so few, and are read no further

Key = tuple[bool, int]  # whether it is a category, and its place among those or the numbers


def of_levels(features: Features, levels: Sequence[Sized], rows: float) -> Iterator[str]:
    for feature, own in zip(features.categories, levels, strict=True):
        if len(own) == 1:
            yield f'column "{feature.name}" has only one level'
        elif len(own) == rows > 10:
            yield f'column "{feature.name}" is different in every row: should it be in id_columns?'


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
        original, *copies = (feature.name for feature in owners)
        yield from (f'column "{copy}" duplicates "{original}"' for copy in copies)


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

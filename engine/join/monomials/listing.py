"""Rows as the elimination takes them: numbers side by side, with keys and categories."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.feature_blocks import NUMBERS, DenseBlock, IndexedBlocks, OneHotBlock
from joinfit.engine.join.monomials.basis import Basis
from joinfit.engine.join.monomials.pieces import Key


@dataclass(frozen=True)
class Listing:
    """A row that stands for a group has `sums`, which multiply the monomials of its `data`."""

    keys: dict[Key, Ints]
    variables: tuple[int, ...]
    data: Floats  # a column for each variable
    weights: Floats | None = None
    sums: tuple[Basis, Floats] | None = None

    @classmethod
    def of(
        cls,
        sides: Iterable[IndexedBlocks],
        size: int,
        skipped: Collection[int],
        omitted: Collection[int],
    ) -> "Listing":
        """The features of single rows, but for `skipped` categories and `omitted` variables."""
        keys: dict[Key, Ints] = {}
        variables, columns = [], [np.empty((size, 0))]
        for side in sides:
            for block in side.blocks:
                if isinstance(block, OneHotBlock) and block.space not in skipped:
                    keys[block.space] = _through(block.positions.take(block.data), side)
                elif isinstance(block, DenseBlock) and block.space == NUMBERS:
                    wanted = np.array([v not in omitted for v in block.positions.tolist()])
                    variables += block.positions[wanted].tolist()
                    data = block.data if wanted.all() else block.data[:, wanted]
                    columns.append(_through(data, side))
        return cls(keys, tuple(variables), _beside(columns))

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def values(self) -> int:
        """How many it holds."""
        summed = 0 if self.sums is None else self.sums[1].size
        return self.data.size + self.size * len(self.keys) + summed

    @property
    def coded(self) -> list[int]:
        return [name for name in self.keys if isinstance(name, int)]

    def take(self, rows: Ints) -> "Listing":
        return Listing(
            {name: column.take(rows) for name, column in self.keys.items()},
            self.variables,
            self.data.take(rows, axis=0),
            None if self.weights is None else self.weights.take(rows),
            None if self.sums is None else (self.sums[0], self.sums[1].take(rows, axis=0)),
        )


def side_by_side(listings: Sequence[Listing]) -> Listing:
    """The keys and variables of several listings of the same rows."""
    return Listing(
        {name: column for each in listings for name, column in each.keys.items()},
        tuple(variable for each in listings for variable in each.variables),
        _beside([each.data for each in listings]),
    )


def end_to_end(listings: Sequence[Listing]) -> Listing:
    """The rows of several listings of one node. A flag that one of them lacks is 0 there."""
    first = listings[0]
    if len(listings) == 1:
        return first
    variables = list(dict.fromkeys(variable for each in listings for variable in each.variables))
    data, start = np.zeros((sum(each.size for each in listings), len(variables))), 0
    for each in listings:
        places = [variables.index(variable) for variable in each.variables]
        in_order = places == list(range(len(places)))
        data[start : start + each.size, slice(len(places)) if in_order else places] = each.data
        start += each.size
    weights = [each.weights for each in listings if each.weights is not None]
    sums = [each.sums[1] for each in listings if each.sums is not None]
    return Listing(
        {name: np.concatenate([each.keys[name] for each in listings]) for name in first.keys},
        tuple(variables),
        data,
        np.concatenate(weights) if weights else None,
        None if first.sums is None else (first.sums[0], np.concatenate(sums)),
    )


def _through(values: NDArray[Any], side: IndexedBlocks) -> NDArray[Any]:
    return values if side.index is None else values.take(side.index, axis=0)


def _beside(columns: Sequence[Floats]) -> Floats:
    return np.ascontiguousarray(np.concatenate(columns, axis=1))

"""Hold a node's rows in the form that `elimination.py` sums: a matrix, and some key columns.

The matrix has a column for each *variable*, which is a number's value or its NULL flag. The keys
are the integers that sums are grouped by, such as a join key or a category's level.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.feature_blocks import NUMBERS, DenseBlock, IndexedBlocks, OneHotBlock
from joinfit.engine.join.monomials.basis import Basis
from joinfit.engine.join.monomials.keyed_sums import KeyName


@dataclass(frozen=True)
class FlatRows:
    """Some rows, with every feature written out for each.

    If PostgreSQL grouped them, each row stands for a group. `sums` then has the group's sums of
    the monomials in the numbers, and `data` has only the NULL flags that it was grouped by.
    """

    keys: dict[KeyName, Ints]  # each of shape (size,)
    variables: tuple[int, ...]
    data: Floats  # (size, variables)
    weights: Floats | None = None  # None is 1 throughout
    sums: tuple[Basis, Floats] | None = None  # with values of shape (size, monomials)

    @classmethod
    def from_blocks(
        cls,
        features: Iterable[IndexedBlocks],
        size: int,
        skipped: Collection[int],
        omitted: Collection[int],
    ) -> "FlatRows":
        """Flatten feature blocks, except for `skipped` categories and `omitted` variables."""
        keys: dict[KeyName, Ints] = {}
        variables, columns = [], [np.empty((size, 0))]
        for indexed in features:
            for block in indexed.blocks:
                if isinstance(block, OneHotBlock) and block.space not in skipped:
                    keys[block.space] = _look_up(block.positions.take(block.data), indexed.index)
                elif isinstance(block, DenseBlock) and block.space == NUMBERS:
                    wanted = np.array([v not in omitted for v in block.positions.tolist()])
                    variables += block.positions[wanted].tolist()
                    data = block.data if wanted.all() else block.data[:, wanted]
                    columns.append(_look_up(data, indexed.index))
        return cls(keys, tuple(variables), _hstack(columns))

    @property
    def size(self) -> int:
        """How many rows there are."""
        return len(self.data)

    @property
    def value_count(self) -> int:
        """How many values are held, keys included."""
        summed = 0 if self.sums is None else self.sums[1].size
        return self.data.size + self.size * len(self.keys) + summed

    @property
    def coded(self) -> list[int]:
        """The keys that are levels of a category or of a `group_by` column."""
        return [name for name in self.keys if isinstance(name, int)]

    def take(self, rows: Ints) -> "FlatRows":
        """Return the rows with these indices."""
        return FlatRows(
            {name: column.take(rows) for name, column in self.keys.items()},
            self.variables,
            self.data.take(rows, axis=0),
            None if self.weights is None else self.weights.take(rows),
            None if self.sums is None else (self.sums[0], self.sums[1].take(rows, axis=0)),
        )


def concatenate_columns(parts: Sequence[FlatRows]) -> FlatRows:
    """Put together the keys and variables of several parts of the same rows."""
    return FlatRows(
        {name: column for part in parts for name, column in part.keys.items()},
        tuple(variable for part in parts for variable in part.variables),
        _hstack([part.data for part in parts]),
    )


def concatenate_rows(parts: Sequence[FlatRows]) -> FlatRows:
    """Put together several blocks of one node's rows. A NULL flag that a block lacks is 0 there."""
    first = parts[0]
    if len(parts) == 1:
        return first
    variables = list(dict.fromkeys(variable for part in parts for variable in part.variables))
    data, start = np.zeros((sum(part.size for part in parts), len(variables))), 0
    for part in parts:
        columns = [variables.index(variable) for variable in part.variables]
        is_prefix = columns == list(range(len(columns)))  # a slice is much faster to assign to
        data[start : start + part.size, slice(len(columns)) if is_prefix else columns] = part.data
        start += part.size
    weights = [part.weights for part in parts if part.weights is not None]
    sums = [part.sums[1] for part in parts if part.sums is not None]
    return FlatRows(
        {name: np.concatenate([part.keys[name] for part in parts]) for name in first.keys},
        tuple(variables),
        data,
        np.concatenate(weights) if weights else None,
        None if first.sums is None else (first.sums[0], np.concatenate(sums)),
    )


def _look_up(values: NDArray[Any], index: Ints | None) -> NDArray[Any]:
    return values if index is None else values.take(index, axis=0)


def _hstack(columns: Sequence[Floats]) -> Floats:
    return np.ascontiguousarray(np.concatenate(columns, axis=1))

"""The tables in which joinfit.predict looks up numbers by a row's levels.

A polynomial has one for each group of terms, which holds weights. A forest has one for each
category, which holds codes. Small tables are kept in the model's `model_scorer` row. Large ones are
stored in blocks by registry/weights.py, so that scoring a row reads only the block that it needs.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.texts import Texts

# The scorer's row is read for every scored row, so its tables are kept within these totals.
_MAX_INLINE_KEYS, _MAX_INLINE_VALUES = 256, 4096


class LookupTable(NamedTuple):
    """Some numbers for each cell, which is a combination of one level from each category."""

    number: int  # by which the SQL functions know the table, from 1
    levels: Sequence[Texts]  # of each of its categories
    cells: NDArray[Any]  # (cells, categories): positions among those levels
    values: Floats  # (cells, width)

    def keys(self) -> Texts:
        """Return each cell's key in a block: its one level, or else its `json_keys`."""
        if len(self.levels) == 1:
            return self.levels[0].take(self.cells[:, 0])
        return Texts(b"\0".join([*self.json_keys(), b""]))

    def json_keys(self) -> list[bytes]:
        """Return each cell's levels, end to end, each as PostgreSQL's to_json writes it."""
        keys = np.full(len(self.cells), b"", object)
        for levels, positions in zip(self.levels, self.cells.T, strict=True):
            used, inverse = np.unique(positions, return_inverse=True)
            # One call writes all the levels, a line for each, inside the brackets of a list.
            lines = json.dumps(list(levels.take(used)), ensure_ascii=False, separators=("\n", ""))
            keys += np.array(lines[1:-1].encode().splitlines(), object)[inverse]
        return list(keys)


def inline_small_tables(tables: Sequence[LookupTable]) -> tuple[dict[str, Any], list[LookupTable]]:
    """Return the fields of the scorer's row that hold the smallest tables, and the other tables.

    The values of `keys[i]`, which starts with its table's number, are those of `reals` from
    `starts[i]` up to `starts[i + 1]`. A table of one cell is always inlined.
    """
    inlined: list[LookupTable] = []
    large: list[LookupTable] = []
    key_count = value_count = 0
    for table in sorted(tables, key=lambda table: len(table.cells)):
        key_count += len(table.cells)
        if len(table.cells) > 1:
            value_count += table.values.size
        fits = key_count <= _MAX_INLINE_KEYS and value_count <= _MAX_INLINE_VALUES
        if fits or len(table.cells) == 1:
            inlined.append(table)
        else:
            large.append(table)
    widths = [table.values.shape[1] for table in inlined for _ in table.cells]
    fields = {
        "keys": [f"{table.number}{key.decode()}" for table in inlined for key in table.json_keys()],
        "starts": np.cumsum([1, *widths]),
        "reals": np.concatenate([np.empty(0), *(table.values.ravel() for table in inlined)]),
        "key_pages": len(large),
    }
    return fields, large

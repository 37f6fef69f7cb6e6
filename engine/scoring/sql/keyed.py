"""What joinfit.predict looks up by a row's levels.

For a polynomial, a table is a `Terms`, and holds a weight for each of its entries. For a forest
it is a category, and holds a code.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.texts import Texts

_OWN_KEYS, _OWN_REALS = 256, 4096  # a scorer's own row takes so many


class Keyed(NamedTuple):
    """A table with a row of numbers for each cell."""

    number: int
    levels: Sequence[Sequence[str | None]]  # of each of its categories
    cells: NDArray[Any]  # a row of places among those
    values: Floats

    def keys(self) -> Texts:
        """As joinfit.paged takes them: a cell's level, or the JSON of its several."""
        if len(self.levels) == 1:
            return Texts.of(self.levels[0]).take(self.cells[:, 0])
        return Texts(b"\0".join([*self.as_json(), b""]))

    def as_json(self) -> list[bytes]:
        """Each cell's levels, end to end, as PostgreSQL's to_json writes them."""
        keys = np.full(len(self.cells), b"", object)
        for levels, places in zip(self.levels, self.cells.T, strict=True):
            used, places = np.unique(places, return_inverse=True)
            own = list(Texts.of(levels).take(used))
            lines = json.dumps(own, ensure_ascii=False, separators=("\n", ""))[1:-1]
            keys += np.array(lines.encode().splitlines(), object)[places]
        return list(keys)


def divided(tables: Sequence[Keyed]) -> tuple[dict[str, Any], list[Keyed]]:
    """The smallest, as fields of the scorer's own row, and the rest."""
    own: list[Keyed] = []
    paged: list[Keyed] = []
    count = reals = 0
    for table in sorted(tables, key=lambda table: len(table.cells)):
        size = len(table.cells)
        count, reals = count + size, reals + table.values.size * (size > 1)
        small = size == 1 or (count <= _OWN_KEYS and reals <= _OWN_REALS)
        (own if small else paged).append(table)
    sizes = [table.values.shape[1] for table in own for _ in table.cells]
    return {
        "keys": [f"{table.number}{key.decode()}" for table in own for key in table.as_json()],
        "starts": np.cumsum([1, *sizes]),
        "reals": np.concatenate([np.empty(0), *(table.values.ravel() for table in own)]),
        "key_pages": len(paged),
    }, paged

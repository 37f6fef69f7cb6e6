"""Read a query's rows in packed blocks, so that no row becomes a Python object.

A *block* is many rows, which the server sends as a few byte strings (see `joinfit.sql.packing`).
Each vertex id in it is replaced by a small integer, which counts the distinct ids as they are met.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.graph.adjacency import Int32Array
from joinfit.sql._numbering import Numbering
from joinfit.sql.describe import Column
from joinfit.sql.packing import NULL_TEXT, Carrier, Field, Packing, Values
from joinfit.sql.snapshot import Snapshot

INTEGERS: dict[str, Carrier] = {"int2": "int4", "int4": "int4", "int8": "int8"}
BLOCK_ROWS = 65_536  # at most, so that a block of long ids stays under a value's 1 GB

# The server keeps the blocks in a hash table. With 512 MB it seldom spills them, which would more
# than double the time. JIT, if the server uses it, saves a fifth of a large read. The other two
# settings make an id's text the same in every session.
_SETTINGS = """
SELECT set_config('hash_mem_multiplier', least(1000, greatest(
           current_setting('hash_mem_multiplier')::float8, 524288 / setting::float8))::text, true),
       set_config('jit_above_cost', NULL, true),
       set_config('DateStyle', 'ISO', true), set_config('bytea_output', 'hex', true)
FROM pg_catalog.pg_settings WHERE name = 'work_mem'
"""


class DescribedQuery(NamedTuple):
    """A query's text, and the columns that it returns."""

    query: str
    columns: list[Column]

    def relation(self) -> str:
        """Return the query as a FROM item whose columns are named c0, c1 and so on.

        The user's own column names then cannot collide with ours.
        """
        return f"(\n{self.query}\n) q ({', '.join(f'c{i}' for i in range(len(self.columns)))})"


class IdField(NamedTuple):
    """A column of ids: how it is sent, and the `Numbering` that gives each distinct id a number."""

    position: int
    column: Column
    numbering: Numbering
    as_integers: bool

    @property
    def field(self) -> Field:
        """The column's name and type in a packed block."""
        carrier = INTEGERS[self.column.type_name] if self.as_integers else "text"
        return Field(f"id{self.position}", carrier)

    @property
    def sql(self) -> str:
        """The expression that gives the id as an integer or as text."""
        name = f"c{self.position}"
        if self.as_integers or self.column.type_name in ("text", "varchar"):
            return f"{name}::{self.field.carrier}"
        # concat prints any type as its output function does; a cast to text does not always.
        return f"CASE WHEN {name} IS NOT NULL THEN concat({name}) END"

    def nulls(self, values: Values) -> NDArray[np.bool_] | None:
        """Return a mask of the block's NULL ids, or None if there are none."""
        if self.as_integers or NULL_TEXT[0] not in values.data:
            return values.nulls
        return np.asarray(values.data[_text_offsets(values)[:-1]] == NULL_TEXT[0])

    def numbers(self, values: Values, keep: NDArray[np.bool_]) -> Int32Array:
        """Return the number of the id in each row that `keep` marks."""
        data, count = values.data, int(keep.sum())
        if count < len(keep):
            sizes = 1 if self.as_integers else np.diff(_text_offsets(values))
            data = data[np.repeat(keep, sizes)]
        if self.as_integers:
            return self.numbering.number_integers(np.ascontiguousarray(data))
        return self.numbering.number_texts(data, count)


class Block(NamedTuple):
    """Some rows of a query, as an array for each column."""

    ids: list[Int32Array]
    numbers: list[NDArray[np.float64]]  # NULL is NaN, and NaN is infinity
    null_rows: int  # how many rows were left out for a NULL id


def read_blocks(
    snapshot: Snapshot,
    source: DescribedQuery,
    ids: Sequence[IdField],
    numbers: Sequence[int] = (),
    block_rows: int = BLOCK_ROWS,
) -> Generator[Block]:
    """Run `source` once and yield its rows, leaving out those with a NULL id.

    `numbers` holds the positions of the numeric columns to read. Close the generator if it is not
    read to its end.
    """
    snapshot.rows(_SETTINGS)
    packing = _packing(ids, numbers)
    with closing(snapshot.stream(blocks_sql(source, ids, numbers, block_rows))) as rows:
        for _, count, packed in rows:
            values, keep = packing.unpack(packed), np.ones(count, bool)
            for id_ in ids:
                if (nulls := id_.nulls(values[id_.field.name])) is not None:
                    keep &= ~nulls
            yield Block(
                [id_.numbers(values[id_.field.name], keep) for id_ in ids],
                [values[f"number{i}"].data[keep] for i in numbers],
                count - int(keep.sum()),
            )


def blocks_sql(
    source: DescribedQuery,
    ids: Sequence[IdField],
    numbers: Sequence[int] = (),
    block_rows: int = BLOCK_ROWS,
) -> str:
    """Return the SQL that `read_blocks` runs."""
    columns = [f"{id_.sql} AS {id_.field.name}" for id_ in ids]
    columns += [f"c{i}::float8 AS number{i}" for i in numbers]
    packing = _packing(ids, numbers)
    query = f"SELECT {', '.join(columns)} FROM {source.relation()}"
    return packing.select(query, min(packing.block_rows, block_rows))


def _packing(ids: Sequence[IdField], numbers: Sequence[int]) -> Packing:
    return Packing([id_.field for id_ in ids] + [Field(f"number{i}", "float8") for i in numbers])


def _text_offsets(values: Values) -> NDArray[np.intp]:
    """Return where each of a block's zero-terminated texts starts, and where the last ends."""
    return np.append(0, np.flatnonzero(values.data == 0) + 1)

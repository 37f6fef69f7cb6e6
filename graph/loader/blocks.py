"""Reading a query as packed blocks, so that no row becomes a Python object."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.graph.adjacency import Ints
from joinfit.sql._numbering import Numbering
from joinfit.sql.describe import Column
from joinfit.sql.snapshot import Snapshot

INTEGERS = {"int2": ">i2", "int4": ">i4", "int8": ">i8"}
_BLOCK_BITS = 16
_NUMBER = "CASE WHEN {0} IS NULL THEN 'NaN' ELSE least({0}, 'Infinity') END"

# The server keeps the blocks in a hash table. With 512 MB it seldom spills them, which would more
# than double the time. JIT, if the server uses it, saves a fifth of a large read. The other two
# settings make an id's text the same in every session.
_SETTINGS = """
SELECT set_config('hash_mem_multiplier', least(1000, greatest(
           current_setting('hash_mem_multiplier')::float8, 524288 / setting::float8))::text, true),
       set_config('jit', NULL, true),
       set_config('DateStyle', 'ISO', true), set_config('extra_float_digits', '3', true)
FROM pg_catalog.pg_settings WHERE name = 'work_mem'
"""


class Source(NamedTuple):
    """A query with its columns."""

    query: str
    columns: list[Column]

    def relation(self) -> str:
        """The query with its columns named c0, c1 and so on, so that no name of its can collide."""
        return f"(\n{self.query}\n) q ({', '.join(f'c{i}' for i in range(len(self.columns)))})"


class IdField(NamedTuple):
    """A column of ids, and what numbers them."""

    position: int
    column: Column
    numbering: Numbering
    as_integers: bool

    def packed(self) -> str:
        name, kind = f"c{self.position}", self.column.type_name
        if self.as_integers:
            return f"string_agg({kind}send({name}), '')"
        # concat prints any type as its output function does; a cast to text does not always.
        text = name if kind in ("text", "varchar") else f"concat({name})"
        return f"string_agg(textsend({text}), decode('00', 'hex'))"

    def unpack(self, block: bytes, count: int) -> Ints:
        if self.as_integers:
            ids = np.frombuffer(block, INTEGERS[self.column.type_name])
            return self.numbering.number_integers(ids.astype(np.int64))
        return self.numbering.number_texts(np.frombuffer(block + b"\0", np.uint8), count)


class Block(NamedTuple):
    ids: list[Ints]
    numbers: list[NDArray[np.float64]]  # NULL is NaN, and NaN is infinity
    null_rows: int  # left out for a NULL id


def read_blocks(
    snapshot: Snapshot, source: Source, ids: Sequence[IdField], numbers: Sequence[int] = ()
) -> Generator[Block]:
    """The rows of `source`, evaluated once. Close this if it is not read to its end."""
    snapshot.rows(_SETTINGS)
    with closing(snapshot.stream(blocks_sql(source, ids, numbers))) as rows:
        for total, count, *packed in rows:
            blocks = [block or b"" for block in packed]
            yield Block(
                [field.unpack(block, count) for field, block in zip(ids, blocks, strict=False)],
                [np.frombuffer(block, ">f8").astype(np.float64) for block in blocks[len(ids) :]],
                total - count,
            )


def blocks_sql(source: Source, ids: Sequence[IdField], numbers: Sequence[int] = ()) -> str:
    positions = sorted({*(field.position for field in ids), *numbers})
    present = " AND ".join(f"c{field.position} IS NOT NULL" for field in ids)
    aggregates = [
        "count(*)",
        *(field.packed() for field in ids),
        *(f"string_agg(float8send({_NUMBER.format(f'c{i}::float8')}), '')" for i in numbers),
    ]
    selected = "".join(f",\n       {each} FILTER (WHERE present)" for each in aggregates)
    used = ", ".join(f"c{i}" for i in positions)
    return (
        f"SELECT count(*){selected}\n"
        f"FROM (SELECT {used}, {present} AS present, row_number() OVER () AS n\n"
        f"      FROM {source.relation()}) numbered\n"
        f"GROUP BY n >> {_BLOCK_BITS}"
    )

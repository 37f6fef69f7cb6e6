"""Read a self-join into a `TwoStepGraph`, from the rows of its sides and not from its pairs.

In `baskets a JOIN baskets b USING (basket)`, the *sides* are the rows of `a` and of `b`, and the
*pairs* are the rows of the join, which are far more.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from joinfit.errors import DataError
from joinfit.graph.adjacency import Int32Array
from joinfit.graph.loader.blocks import INTEGERS, DescribedQuery, blocks_sql, read_blocks
from joinfit.graph.loader.edges import NamedGraph
from joinfit.graph.loader.ids import IdCollector
from joinfit.graph.threads import attend
from joinfit.graph.two_step import TwoStepGraph
from joinfit.memory import check_memory
from joinfit.sql.describe import describe
from joinfit.sql.snapshot import Snapshot

# Peak bytes while the rows are sorted into a graph.
_ROW_BYTES, _SIDED_ROW_BYTES, _ID_BYTES = 100, 200, 200


@dataclass(frozen=True)
class SelfJoin:
    """A join that pairs the rows with equal keys.

    Each side is a query whose first column is a vertex, and whose other columns are the key.
    """

    sides: list[str]  # one, if the two are the same
    ordered: bool  # whether the first side's vertex must be the lower


class PairQuery:
    """Reads both sides of a `SelfJoin` in one statement."""

    def __init__(self, snapshot: Snapshot, join: SelfJoin, ends: list[str]) -> None:
        self._snapshot, self._join, self._ends = snapshot, join, ends
        query = join.sides[0]
        key_columns = describe(snapshot, query)[1:]
        keys = ", ".join(f"c{i + 1}" for i in range(len(key_columns)))
        plain = len(key_columns) == 1 and key_columns[0].type_name in (*INTEGERS, "text", "varchar")
        key = keys if plain else f"dense_rank() OVER (ORDER BY {keys})"
        rows = "\nUNION ALL\n".join(
            f"SELECT *, {number} FROM ({side}) side" for number, side in enumerate(join.sides)
        )
        query = f"SELECT c0, {key}, side FROM ({rows}) q (c0, {keys}, side)"
        if not plain:
            query += f" WHERE num_nulls({keys}) = 0"
        self._source = source = DescribedQuery(query, describe(snapshot, query))
        self._vertices, self._keys = IdCollector(source, 0), IdCollector(source, 1)
        self._fields = self._vertices.fields + self._keys.fields
        self._numbers = [2] if len(join.sides) > 1 else []

    @property
    def sql(self) -> str:
        """The SQL that `read` runs."""
        return blocks_sql(self._source, self._fields, self._numbers)

    def read(self, memory_limit: int, advance: Callable[[int], None]) -> NamedGraph:
        """Read the rows, and build the graph of the vertices that are in some pair."""
        vertices, keys, sides = self._rows(memory_limit, advance)
        space, places = self._vertices.finish(self._snapshot)
        if sides is not None and self._join.ordered:
            space, ranks = space.in_server_order(self._snapshot)
            places = ranks[places]
        key_places = self._keys.finish(self._snapshot)[1]

        def build(_: object) -> NamedGraph:
            graph, used = TwoStepGraph.from_rows(
                places[vertices], key_places[keys], len(space), sides, self._join.ordered
            ).without_isolated()
            both_ways = sides is None and not self._join.ordered
            counts = {
                "rows": graph.pair_count * (2 if both_ways else 1),
                "rows_read": len(vertices),
                "ids_without_edges": len(space) - graph.size,
                "vertices": graph.size,
                "edges" if graph.is_counted else "estimated_edges": graph.edge_count,
            }
            return NamedGraph(graph, [space.only(used)], self._ends, counts)

        return attend(build, advance)

    def _rows(
        self, limit: int, advance: Callable[[int], None]
    ) -> tuple[Int32Array, Int32Array, Int32Array | None]:
        """Return each row's vertex and key as numbers, and its side if the two sides differ."""
        blocks, rows = [], 0
        row_bytes = _SIDED_ROW_BYTES if self._numbers else _ROW_BYTES
        stream = read_blocks(self._snapshot, self._source, self._fields, self._numbers)
        with closing(stream):
            for block in stream:
                blocks.append([*block.ids, *(side.astype(np.int32) for side in block.numbers)])
                rows += len(block.ids[0])
                ids = sum(field.numbering.nbytes for field in self._fields) * 2
                ids += self._vertices.numbering.count * _ID_BYTES
                what = f"reading the first {rows:,} rows of the self-join's table"
                check_memory(rows * row_bytes + ids, limit, what, "select fewer rows")
                advance(len(block.ids[0]))
        if not rows:
            raise DataError("the graph has no edges: no row has both an id and a key")
        vertices, keys, *sides = map(np.concatenate, zip(*blocks, strict=True))
        return vertices, keys, sides[0] if sides else None

"""Read a query that returns one row for each edge into a `Graph`.

The query's first two columns are the edge's *ends*. An `IdSpace` is a sorted set of ids. A
bipartite graph has one for each end, which are its two *sides*, and any other graph has one for
both.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from joinfit.errors import DataError, OptionError, QueryError
from joinfit.graph.adjacency import Adjacency, Graph, Int32Array
from joinfit.graph.loader.blocks import Block, DescribedQuery, blocks_sql, read_blocks
from joinfit.graph.loader.ids import IdCollector, IdSpace
from joinfit.graph.loader.sides import why_bipartite
from joinfit.graph.threads import attend
from joinfit.memory import check_memory
from joinfit.sql.describe import describe
from joinfit.sql.snapshot import Snapshot

# Peak bytes while the rows are sorted into a graph.
_ROW_BYTES, _WEIGHTED_ROW_BYTES, _ID_BYTES = 48, 128, 200


@dataclass
class NamedGraph:
    """A graph, with the id that each of its vertices has in the database."""

    graph: Adjacency
    spaces: list[IdSpace]  # one, or one for each side
    ends: list[str]  # the two columns' names
    counts: dict[str, int]

    def id_of(self, vertex: int) -> str:
        """Return a vertex's id, as PostgreSQL prints it."""
        split = self.graph.split
        if vertex < split:
            return self.spaces[0].text(vertex)
        return self.spaces[-1].text(vertex - split)


class EdgeQuery:
    """A query whose first two columns are an edge's ends."""

    def __init__(
        self, snapshot: Snapshot, query: str, weight: str | None, bipartite: bool | None
    ) -> None:
        self._snapshot = snapshot
        self.source = source = DescribedQuery(query, describe(snapshot, query))
        if len(source.columns) < 2:
            raise QueryError("a graph's query needs two columns, the ends of each edge")
        a, b = source.columns[:2]
        self.ends = [a.name, b.name] if a.name != b.name else [f"{a.name}_1", f"{b.name}_2"]
        inferred = why_bipartite(snapshot, a, b) if bipartite is None else (None, None)
        self.evidence, self._lone_key = inferred
        self.bipartite = bool(bipartite or self.evidence)
        groups = [(0,), (1,)] if self.bipartite else [(0, 1)]
        self._collectors = [IdCollector(source, *group) for group in groups]
        self._fields = [field for collector in self._collectors for field in collector.fields]
        self.weight = None if weight is None else self._weight_position(weight)
        self._numbers = [] if self.weight is None else [self.weight]

    @property
    def sql(self) -> str:
        """The SQL that `read` runs."""
        return blocks_sql(self.source, self._fields, self._numbers)

    def read(
        self,
        memory_limit: int,
        *,
        directed: bool = False,
        largest_component: bool = False,
        advance: Callable[[int], None] = lambda rows: None,
    ) -> NamedGraph:
        """Read the edges, and count the rows that are left out for each reason.

        A row with a NULL end, a weight of zero or equal ends is left out. Repeated edges are
        merged.
        """
        blocks = self._blocks(memory_limit, advance)
        counts = {"rows": sum(len(block.ids[0]) + block.null_rows for block in blocks)}
        counts["null_end_rows"] = sum(block.null_rows for block in blocks)
        if counts["rows"] == counts["null_end_rows"]:
            cause = "every row has a NULL end" if counts["rows"] else "the query returns no rows"
            raise DataError(f"the graph has no edges: {cause}")

        spaces, places = zip(*(c.finish(self._snapshot) for c in self._collectors), strict=True)
        if self._lone_key:
            self._lone_key.confirm(self._snapshot, list(spaces))
        return attend(
            lambda _: self._graph(blocks, spaces, places, counts, directed, largest_component),
            advance,
        )

    def _graph(
        self,
        blocks: list[Block],
        spaces: tuple[IdSpace, ...],
        places: tuple[Int32Array, ...],
        counts: dict[str, int],
        directed: bool,
        largest_component: bool,
    ) -> NamedGraph:
        """Build the graph, emptying `blocks` to free their memory.

        For each side, `places` maps the numbers in the blocks to positions in its `spaces` entry.
        """
        split = len(spaces[0]) if self.bipartite else 0
        sources = np.concatenate([places[0][block.ids[0]] for block in blocks])
        targets = np.concatenate([places[-1][block.ids[1]] + split for block in blocks])
        weights = np.concatenate([block.numbers[0] for block in blocks]) if self._numbers else None
        blocks.clear()

        keep = sources != targets
        counts["self_loop_rows"] = len(keep) - int(keep.sum())
        if weights is not None:
            counts["zero_weight_rows"] = int((keep & (weights == 0)).sum())
            keep &= weights > 0
        if not keep.any():
            raise DataError("the graph has no edges: every row is a self-loop or has zero weight")
        size = sum(map(len, spaces))
        if largest_component:
            inside = _largest_component(sources[keep], targets[keep], size)[sources]
            counts["other_component_rows"] = int((keep & ~inside).sum())
            keep &= inside
        if not keep.all():
            sources, targets = sources[keep], targets[keep]
            weights = None if weights is None else weights[keep]

        at_source, at_target = _present(sources, size), _present(targets, size)
        used = at_source | at_target
        if not used.all():
            numbers = np.cumsum(used, dtype=np.int32) - 1
            sources, targets = numbers[sources], numbers[targets]
            parts = np.split(used, [split] if split else [])
            spaces = tuple(space.only(part) for space, part in zip(spaces, parts, strict=True))
            split = int(used[:split].sum())
        graph = Graph.from_edges(sources, targets, weights, directed=directed, split=split)
        counts |= {
            "repeated_rows": len(sources) - graph.edge_count,
            "ids_without_edges": size - graph.size,
            "vertices": graph.size,
            "edges": graph.edge_count,
        }
        if not self.bipartite:
            counts["ids_at_both_ends"] = int((at_source & at_target).sum())
        return NamedGraph(graph, list(spaces), self.ends, counts)

    def _blocks(self, memory_limit: int, advance: Callable[[int], None]) -> list[Block]:
        blocks, rows = [], 0
        row_bytes = _WEIGHTED_ROW_BYTES if self._numbers else _ROW_BYTES
        stream = read_blocks(self._snapshot, self.source, self._fields, self._numbers)
        with closing(stream):
            for block in stream:
                blocks.append(block)
                rows += len(block.ids[0])
                ids = sum(
                    c.numbering.count * _ID_BYTES + 2 * c.numbering.nbytes for c in self._collectors
                )
                what = f"reading the first {rows:,} edges"
                check_memory(rows * row_bytes + ids, memory_limit, what, "select fewer edges")
                self._check_weights(block)
                advance(len(block.ids[0]))
        return blocks

    def _check_weights(self, block: Block) -> None:
        for weights in block.numbers:
            invalid = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
            if len(invalid):
                row = invalid[0]
                a = self._collectors[0].spellings()[block.ids[0][row]]
                b = self._collectors[-1].spellings()[block.ids[1][row]]
                value = f"{weights[row]:g}"
                value = {"nan": "NULL", "inf": "NaN or infinity"}.get(value, value)
                raise DataError(
                    f"the edge from {a} to {b} has a weight of {value};"
                    " a weight must be finite and not negative"
                )

    def _weight_position(self, weight: str) -> int:
        columns = self.source.columns
        found = [i for i, column in enumerate(columns) if column.name == weight]
        if len(found) != 1:
            names = ", ".join(column.name for column in columns)
            raise OptionError(f"weight {weight!r} must name one of the query's columns: {names}")
        if columns[found[0]].category != "N":
            raise OptionError(f"weight {weight!r} is {columns[found[0]].type_sql}, not a number")
        return found[0]


def _present(vertices: Int32Array, size: int) -> NDArray[np.bool_]:
    present = np.zeros(size, bool)
    present[vertices] = True
    return present


def _largest_component(sources: Int32Array, targets: Int32Array, size: int) -> NDArray[np.bool_]:
    """Return a mask of the vertices in the largest connected component."""
    matrix = coo_array((np.ones(len(sources), bool), (sources, targets)), (size, size))
    _, components = csgraph.connected_components(matrix, directed=False)
    return np.equal(components, np.bincount(components).argmax())

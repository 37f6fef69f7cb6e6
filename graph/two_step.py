"""The graph of a self-join, stored without listing its pairs.

Two vertices are joined when they share a key, as two products do that were in one order. A key with
n vertices stands for n(n − 1)/2 edges, so only the (vertex, key) rows are kept. An edge is followed
in two steps: from a vertex to one of its keys, and from the key to another vertex.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from joinfit.errors import DataError, LimitError
from joinfit.graph import _kernels
from joinfit.graph._two_step import BLOCK, Stepper
from joinfit.graph.adjacency import (
    Adjacency,
    EdgeSelector,
    Float32Array,
    Graph,
    Int32Array,
    digest_of,
)
from joinfit.graph.threads import run_in_parallel

Int64Array = NDArray[np.int64]

SURVEY_STEPS = 200_000_000  # the most steps spent counting neighbours: enough for 1e8 pairs
HELD_EDGES = 200_000  # the most that are held out, or one for every four entries if that is more


@dataclass(frozen=True, eq=False)
class TwoStepGraph(Adjacency):
    """An undirected multigraph, in memory proportional to its number of entries.

    An entry says that a vertex has a key. It has two counts: how many rows let the vertex be the
    lower end of a pair with that key, and how many let it be the upper end. For each key that
    vertices u < v share, they have (u's lower count) × (v's upper count) edges. Any self-join's
    pairs can be put in that form.
    """

    # The entries, in order of key and then of vertex.
    key_starts: Int64Array  # where each key's entries start, and where the last ends
    members: Int32Array  # each entry's vertex
    lower_sums: Int64Array  # running sums of the counts, from 0
    upper_sums: Int64Array

    # The entries again, in order of vertex and then of key.
    offsets: Int64Array  # where each vertex's entries start, and where the last ends
    entries: Int32Array  # each entry's position in the arrays above
    keys: Int32Array  # each entry's key
    reach: Int64Array  # running sums of each entry's edges

    held: Graph | None = None  # pairs that are left out, weighted by their numbers of edges
    whole: "TwoStepGraph | None" = None  # the graph that they are left out of

    @classmethod
    def from_rows(
        cls,
        vertices: Int32Array,
        keys: Int32Array,
        size: int,
        sides: Int32Array | None = None,
        ordered: bool = False,
    ) -> Self:
        """Build the graph that pairs any two rows with the same key and different vertices.

        With `sides`, which holds 0 or 1 for each row, a pair takes a row from each side. If it is
        also `ordered`, the row of side 0 must have the lower vertex. A pair counts once, whichever
        way round its rows are.
        """
        if len(vertices) >= 2**30:
            raise LimitError("the two sides of a self-join may have 1,073,741,823 rows in all")
        # A row is one int64, with key, vertex and side from the high bits down, for a single sort.
        words = keys.astype(np.int64) << 32 | vertices
        words <<= 1
        if sides is not None:
            words |= sides
        words.sort()
        starts = np.flatnonzero(np.diff(words >> 1, prepend=-1))
        upper = lower = np.diff(starts, append=len(words))
        if sides is not None:
            upper = np.add.reduceat(words & 1, starts)
            lower = lower - upper
        words = words[starts] >> 1
        vertices, keys = words.astype(np.int32), (words >> 32).astype(np.int32)
        del words, starts
        if not ordered and lower is not upper:
            # Each key is taken twice: with side 0 as the lower end, and then with side 1.
            vertices, keys = np.tile(vertices, 2), np.append(keys, keys + keys[-1] + 1)
            lower, upper = np.append(lower, upper), np.append(upper, lower)
        return cls._of_entries(vertices, keys, lower, upper, size)

    @classmethod
    def _of_entries(
        cls, members: Int32Array, keys: Int32Array, lower: Int64Array, upper: Int64Array, size: int
    ) -> Self:
        """Build the graph from entries sorted by key and vertex, dropping those in no edge."""
        changes = np.diff(keys, prepend=-1) != 0
        key_starts = np.append(np.flatnonzero(changes), len(keys))
        keys = np.cumsum(changes, dtype=np.int32) - np.int32(1)
        lower_sums = _prefix_sums(lower)
        upper_sums = lower_sums if upper is lower else _prefix_sums(upper)
        # An entry is the upper end of edges to its key's earlier entries, and the lower end of
        # edges to the later ones.
        edges = upper * (lower_sums[:-1] - lower_sums[key_starts][keys])
        edges += lower * (upper_sums[key_starts[1:]][keys] - upper_sums[1:])
        if not (used := edges > 0).any():
            raise DataError("the graph has no edges: no two ids share a key")
        if not used.all():
            same, lower = upper is lower, lower[used]
            upper = lower if same else upper[used]
            return cls._of_entries(members[used], keys[used], lower, upper, size)
        offsets, entries = _kernels.group(members, size)
        by_vertex = offsets, entries, keys[entries], _prefix_sums(edges[entries])
        return cls(key_starts, members, lower_sums, upper_sums, *by_vertex)

    def without_isolated(self) -> tuple[Self, NDArray[np.bool_]]:
        """Return the graph of only the vertices that have an edge, and a mask of those."""
        used = np.diff(self.offsets) > 0
        numbers = np.cumsum(used, dtype=np.int32) - np.int32(1)
        offsets = np.append(self.offsets[:-1][used], self.offsets[-1])
        return replace(self, members=numbers[self.members], offsets=offsets), used

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def pair_count(self) -> int:
        """The number of edges in the multigraph, where a pair counts as often as it is joined."""
        return int(self.reach[-1]) // 2

    @cached_property
    def edge_count(self) -> int:
        return int(self.degrees.sum()) // 2

    @property
    def is_counted(self) -> bool:
        """Whether `degrees` and `edge_count` are exact. Nothing else is ever estimated."""
        return len(self._surveyed) == self.size

    @property
    def nbytes(self) -> int:
        return 40 * len(self.members) + 24 * self.size + (self.held.nbytes if self.held else 0)

    @cached_property
    def degrees(self) -> Int64Array:
        if self.whole and self.held:
            left = np.maximum(self.whole.degrees - self.held.degrees, 1)
            return np.where(self._edges_at > 0, left, 0)
        counted = Stepper(self).degrees(self._surveyed)
        # A vertex that was not counted is like the counted ones with about as many edges.
        edges = self._edges_at
        order = np.argsort(edges[self._surveyed])
        guesses = np.interp(edges, edges[self._surveyed][order], counted[order]).round()
        degrees: Int64Array = np.minimum(np.maximum(guesses, 1).astype(np.int64), edges)
        degrees[self._surveyed] = counted
        return degrees

    @cached_property
    def unit(self) -> float:
        """The weight of one edge of the multigraph, which gives distinct pairs a mean of 1."""
        return self.whole.unit if self.whole else self.edge_count / self.pair_count

    @cached_property
    def strengths(self) -> NDArray[np.float64]:
        return self._edges_at.astype(np.float64) * self.unit

    def neighbours(self, vertex: int) -> Int32Array:
        return np.sort(Stepper(self).row(range(self.size)[vertex]))

    def multiplier(
        self, scales: Float32Array | None = None
    ) -> Callable[[Float32Array], Float32Array]:
        factors = np.full(self.size, self.unit**0.5, np.float32) * (1 if scales is None else scales)
        stepper, held = Stepper(self), self.held.multiplier(factors) if self.held else None

        def multiply(rows: Float32Array) -> Float32Array:
            out = -held(rows) if held else np.zeros_like(rows)
            blocks = (rows.shape[1] + BLOCK - 1) // BLOCK
            run_in_parallel(
                stepper.add_products, rows, factors, out, rows=blocks, reads=len(self.members)
            )
            return out

        return multiply

    def hold_out(self, selector: EdgeSelector, fraction: float) -> tuple[Self, Int32Array]:
        """Hold out edges, few enough that their list takes memory in proportion to the entries."""
        within_reach = self.degrees[self._surveyed].sum() / 2
        fraction = min(fraction, max(HELD_EDGES, len(self.members) / 4) / within_reach)
        stepper, partners = Stepper(self), []
        for u in self._surveyed.tolist():
            row = stepper.row(u)
            partners.append(row[(row > u) & selector(u, row, fraction)])
        sources = np.repeat(self._surveyed.astype(np.int32), list(map(len, partners)))
        if not len(sources):
            return self, np.empty((0, 2), np.int32)
        held = Graph.from_edges(sources, np.concatenate(partners), size=self.size)
        pairs = np.column_stack([held.sources(), held.indices])
        held = replace(held, weights=stepper.rows_of(pairs, False).astype(np.float64))
        return replace(self, held=held, whole=self), pairs[pairs[:, 0] < pairs[:, 1]]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return each vertex's neighbours as spans of the array `span_members`.

        The (start, stop) rows of vertex v are `spans[span_offsets[v] : span_offsets[v + 1]]`.
        """
        starts, stops = self.key_starts[self.keys], self.key_starts[self.keys + 1]
        offsets, members, spans = self.offsets, self.members, np.column_stack([starts, stops])
        if self.lower_sums is not self.upper_sums:
            # Each entry has two spans: the lower ends before it, and the upper ends after it.
            is_lower, is_upper = np.diff(self.lower_sums) > 0, np.diff(self.upper_sums) > 0
            lowers, uppers, entries = _prefix_sums(is_lower), _prefix_sums(is_upper), self.entries
            below = np.column_stack([lowers[starts], lowers[entries]]) * is_upper[entries, None]
            above = np.column_stack([uppers[entries + 1], uppers[stops]]) * is_lower[entries, None]
            offsets, members = 2 * offsets, np.append(members[is_lower], members[is_upper])
            spans = np.hstack([below, above + lowers[-1]]).reshape(-1, 2)
        return {"span_offsets": offsets, "spans": spans.astype(np.int32), "span_members": members}

    def digest(self) -> str:
        arrays = self.key_starts, self.members, self.lower_sums, self.upper_sums
        return digest_of(self.held.digest() if self.held else "", *arrays)

    def _has_edges(self, pairs: Int32Array) -> NDArray[np.bool_]:
        return Stepper(self).rows_of(pairs, True) > 0

    @cached_property
    def _edges_at(self) -> Int64Array:
        """The number of the multigraph's edges at each vertex, less those held out."""
        edges = np.diff(self.reach[self.offsets])
        return edges - self.held.strengths.astype(np.int64) if self.held else edges

    @cached_property
    def _surveyed(self) -> Int64Array:
        """The vertices whose neighbours are counted exactly: all, or a sample if that is slow."""
        steps = np.diff(_prefix_sums(np.diff(self.key_starts)[self.keys])[self.offsets])
        order = np.random.default_rng(0).permutation(self.size)
        count = np.searchsorted(np.cumsum(steps[order]), SURVEY_STEPS + len(self.members), "right")
        return np.sort(order[: max(1, int(count))])


def _prefix_sums(counts: NDArray[Any]) -> Int64Array:
    """Return the running sums of `counts`, beginning with 0."""
    sums = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=sums[1:])
    return sums

"""The interface that every graph has, and a graph stored as compressed sparse rows (CSR).

A vertex's *strength* is the total weight of the edges that leave it. Without weights, that is its
degree.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from joinfit.errors import DataError
from joinfit.graph import _kernels, _sampling
from joinfit.graph.threads import run_in_parallel

Int32Array = NDArray[np.int32]
Float32Array = NDArray[np.float32]
# Given edges' sources and targets, and a fraction, marks about that fraction of the edges.
EdgeSelector = Callable[[Any, Int32Array, float], NDArray[np.bool_]]


class Adjacency(ABC):
    """A graph on the vertices 0 to `size` - 1, however its edges are stored.

    In a bipartite graph the vertices below `split` are one side, and the rest are the other. In any
    other graph `split` is 0.
    """

    directed: bool = False
    split: int = 0  # the first vertex of the second side, if the graph is bipartite

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of vertices."""

    @property
    @abstractmethod
    def edge_count(self) -> int:
        """The number of distinct edges. An undirected edge counts once."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The approximate memory that the graph takes."""

    @property
    @abstractmethod
    def degrees(self) -> NDArray[np.int64]:
        """The number of edges that leave each vertex, with shape (size,)."""

    @property
    @abstractmethod
    def strengths(self) -> NDArray[np.float64]:
        """The total weight of the edges that leave each vertex, with shape (size,)."""

    @abstractmethod
    def neighbours(self, vertex: int) -> Int32Array:
        """Return the vertices that `vertex` has an edge to, in increasing order."""

    @abstractmethod
    def multiplier(
        self, scales: Float32Array | None = None
    ) -> Callable[[Float32Array], Float32Array]:
        """Return the function X ↦ S A S X, for X of shape (size, any).

        A is the (size, size) matrix of edge weights. S is diag(`scales`), or else the identity.
        """

    @abstractmethod
    def hold_out(self, selector: EdgeSelector, fraction: float) -> tuple["Adjacency", Int32Array]:
        """Set aside about `fraction` of the edges, as `selector` chooses them.

        Return the graph without them, and those edges as an array of shape (held out, 2).
        """

    @abstractmethod
    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that a model stores, from which `stored_neighbours` reads edges."""

    @abstractmethod
    def digest(self) -> str:
        """Return a hash of the edges, by which a checkpoint recognises its graph."""

    @abstractmethod
    def _has_edges(self, pairs: Int32Array) -> NDArray[np.bool_]: ...

    @property
    def undirected(self) -> "Adjacency":
        """The same graph with every edge in both directions."""
        return self

    def has_edges(self, pairs: NDArray[Any]) -> NDArray[np.bool_]:
        """Return whether each row of `pairs`, of shape (m, 2), is an edge."""
        if pairs.size and (pairs.min() < 0 or pairs.max() >= self.size):
            raise IndexError(f"a vertex number is outside 0 to {self.size - 1}")
        return self._has_edges(np.ascontiguousarray(pairs, np.int32))

    def side_of(self, vertex: int) -> slice:
        """Return the range of vertices on `vertex`'s side, or all if there are no sides."""
        return slice(0, self.split) if vertex < self.split else slice(self.split, self.size)

    def partners_of(self, vertex: int) -> slice:
        """Return the range of vertices that `vertex` could have an edge to."""
        return self.side_of(self.split if vertex < self.split else 0)


@dataclass(frozen=True, eq=False)
class Graph(Adjacency):
    """A graph whose edges are listed, in compressed sparse rows.

    The neighbours of vertex v are `indices[indptr[v] : indptr[v + 1]]`, in increasing order, and
    `weights` runs beside `indices`. An undirected edge is listed under both of its ends.
    """

    indptr: NDArray[np.int64]
    indices: Int32Array
    weights: NDArray[np.float64] | None = None  # scaled to a mean of 1
    directed: bool = False
    split: int = 0

    @classmethod
    def from_edges(
        cls,
        sources: ArrayLike,
        targets: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        size: int | None = None,
        directed: bool = False,
        split: int = 0,
    ) -> Self:
        """Build a graph with an edge from each of `sources` to the matching one of `targets`.

        Repeated edges become one, with the sum of their weights if weights are given. Self-loops
        and edges of zero weight are left out.

        >>> Graph.from_edges([0, 1, 1], [1, 2, 0]).neighbours(1).tolist()
        [0, 2]
        """
        sources, targets = _vertex_numbers(sources), _vertex_numbers(targets)
        if len(sources) != len(targets):
            raise DataError(f"there are {len(sources):,} sources and {len(targets):,} targets")
        highest = int(max(sources.max(initial=-1), targets.max(initial=-1)))
        size = highest + 1 if size is None else size
        if highest >= size:
            raise DataError(f"a vertex number is outside 0 to {size - 1}")
        keep = sources != targets
        if weights is not None:
            weights = np.asarray(weights, np.float64)
            if weights.shape != keep.shape or not (np.isfinite(weights) & (weights >= 0)).all():
                raise DataError("each edge needs a weight that is finite and not negative")
            keep &= weights > 0
        if not keep.any():
            raise DataError("the graph has no edges")
        if not keep.all():
            sources, targets = sources[keep], targets[keep]
            weights = None if weights is None else np.asarray(weights)[keep]
        del keep
        count = len(sources)

        # An edge is one int64, with its source in the high half, so one sort orders everything.
        keys = np.empty(count if directed else 2 * count, np.int64)
        _pack(sources, targets, keys[:count])
        if not directed:
            _pack(targets, sources, keys[count:])
        summed = None
        if weights is None:
            keys.sort()
            distinct = _run_starts(keys)
        else:
            given = np.tile(np.asarray(weights, np.float64), 1 if directed else 2)
            order = np.lexsort((given, keys))
            keys = keys[order]
            distinct = _run_starts(keys)
            summed = np.add.reduceat(given[order] / given.max(), np.flatnonzero(distinct))
            summed = np.maximum(summed / summed.mean(), np.finfo(np.float32).tiny)
        indptr = np.searchsorted(keys, np.arange(size + 1, dtype=np.int64) << 32)
        indices = keys.astype(np.int32)
        del keys
        if not distinct.all():
            indptr -= np.searchsorted(np.flatnonzero(~distinct), indptr)
            indices = indices[distinct]
        return cls(indptr, indices, summed, directed, split)

    @property
    def size(self) -> int:
        return len(self.indptr) - 1

    @property
    def edge_count(self) -> int:
        return len(self.indices) if self.directed else len(self.indices) // 2

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + len(self.indices) * (4 if self.weights is None else 20)

    @cached_property
    def degrees(self) -> NDArray[np.int64]:
        return np.diff(self.indptr)

    @cached_property
    def strengths(self) -> NDArray[np.float64]:
        if self.cumulative_weights is None:
            return self.degrees.astype(np.float64)
        return np.where(self.degrees, self.cumulative_weights[self.indptr[1:] - 1], 0)

    @cached_property
    def cumulative_weights(self) -> NDArray[np.float64] | None:
        """The running sum of the weights within each row, for drawing a weighted neighbour."""
        return None if self.weights is None else _sampling.cumulate_rows(self.indptr, self.weights)

    @property
    def undirected(self) -> "Graph":
        return self._symmetrised if self.directed else self

    @cached_property
    def _symmetrised(self) -> "Graph":
        return Graph.from_edges(
            self.sources(), self.indices, self.weights, size=self.size, split=self.split
        )

    def sources(self) -> Int32Array:
        """Return the vertex that each edge in `indices` starts from."""
        return np.repeat(np.arange(self.size, dtype=np.int32), self.degrees)

    def neighbours(self, vertex: int) -> Int32Array:
        return self.indices[self.indptr[vertex] : self.indptr[vertex + 1]]

    def multiplier(
        self, scales: Float32Array | None = None
    ) -> Callable[[Float32Array], Float32Array]:
        entries = None if self.weights is None else self.weights.astype(np.float32)
        if scales is not None:
            scaled = np.repeat(scales, self.degrees)
            scaled *= scales[self.indices]
            entries = scaled if entries is None else np.multiply(scaled, entries, out=scaled)

        def multiply(rows: Float32Array) -> Float32Array:
            out = np.empty_like(rows)
            arguments = rows, self.indptr, self.indices, entries, out
            run_in_parallel(_kernels.sum_rows, *arguments, rows=self.size, reads=len(self.indices))
            return out

        return multiply

    def hold_out(self, selector: EdgeSelector, fraction: float) -> tuple["Graph", Int32Array]:
        sources, targets = self.sources(), self.indices
        held = selector(sources, targets, fraction)
        once = held if self.directed else held & (sources < targets)
        indptr = np.searchsorted(sources[~held], np.arange(self.size + 1, dtype=np.int32))
        weights = None if self.weights is None else self.weights[~held]
        rest = Graph(indptr, targets[~held], weights, self.directed, self.split)
        return rest, np.column_stack([sources[once], targets[once]])

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"edge_offsets": self.indptr, "edge_targets": self.indices}

    def digest(self) -> str:
        return digest_of(f"{self.directed} {self.split}", self.indptr, self.indices, self.weights)

    def _has_edges(self, pairs: Int32Array) -> NDArray[np.bool_]:
        return _sampling.has_edges(self.indptr, self.indices, pairs)


def stored_neighbours(arrays: dict[str, NDArray[Any]], vertex: int) -> NDArray[Any]:
    """Return a vertex's neighbours from the `arrays()` of any graph.

    For a self-join's graph the result may repeat vertices, and include `vertex` itself.
    """
    if "edge_offsets" in arrays:
        return arrays["edge_targets"][slice(*arrays["edge_offsets"][vertex : vertex + 2])]
    spans = arrays["spans"][slice(*arrays["span_offsets"][vertex : vertex + 2])]
    members = arrays["span_members"]
    return np.concatenate([members[:0], *(members[start:stop] for start, stop in spans.tolist())])


def digest_of(text: str, *arrays: NDArray[Any] | None) -> str:
    """Return the SHA-256 of a text and the bytes of some arrays, in hexadecimal."""
    hasher = hashlib.sha256(text.encode())
    for array in arrays:
        hasher.update(b"" if array is None else array.data)
    return hasher.hexdigest()


def _vertex_numbers(given: ArrayLike) -> Int32Array:
    values = np.asarray(given)
    numeric = values.ndim == 1 and values.dtype.kind in "iuf"
    if numeric and values.min(initial=0) >= 0 and values.max(initial=0).item() < 2**31 - 1:
        numbers = values.astype(np.int32, copy=False)
        if numbers is values or np.array_equal(numbers, values):
            return numbers
    raise DataError("an edge's ends must be whole numbers from 0 to 2,147,483,646")


def _pack(high: Int32Array, low: Int32Array, out: NDArray[np.int64]) -> None:
    """Write each pair of 32-bit numbers into `out` as one 64-bit word."""
    out[:] = high
    out <<= 32
    out |= low


def _run_starts(keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the first of each run of equal values in sorted `keys`."""
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts

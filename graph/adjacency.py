"""What is asked of any graph, and a graph as compressed sparse rows."""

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
from joinfit.graph.threads import share

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]
# Whether the edges between some sources and targets are among a given share of all edges.
Lottery = Callable[[Any, Ints, float], NDArray[np.bool_]]


class Adjacency(ABC):
    """Vertices 0 to `size` - 1, and the edges among them."""

    directed: bool = False
    split: int = 0  # of a bipartite graph: the first vertex of its second side

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def edge_count(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @property
    @abstractmethod
    def degrees(self) -> NDArray[np.int64]:
        """How many edges leave each vertex."""

    @property
    @abstractmethod
    def strengths(self) -> NDArray[np.float64]:
        """The weight of the edges that leave each vertex."""

    @abstractmethod
    def neighbours(self, vertex: int) -> Ints: ...

    @abstractmethod
    def multiplier(self, scales: Floats | None = None) -> Callable[[Floats], Floats]:
        """Multiplication by the matrix of weights, with its rows and its columns scaled."""

    @abstractmethod
    def hold_out(self, lottery: Lottery, fraction: float) -> tuple["Adjacency", Ints]:
        """The graph less the edges that win the lottery, and those edges."""

    @abstractmethod
    def arrays(self) -> dict[str, NDArray[Any]]:
        """What a model stores of the edges, for `stored_neighbours`."""

    @abstractmethod
    def digest(self) -> str: ...

    @abstractmethod
    def _has_edges(self, pairs: Ints) -> NDArray[np.bool_]: ...

    @property
    def undirected(self) -> "Adjacency":
        return self

    def has_edges(self, pairs: NDArray[Any]) -> NDArray[np.bool_]:
        if pairs.size and (pairs.min() < 0 or pairs.max() >= self.size):
            raise IndexError(f"a vertex number is outside 0 to {self.size - 1}")
        return self._has_edges(np.ascontiguousarray(pairs, np.int32))

    def side_of(self, vertex: int) -> slice:
        """The vertices of the same kind as `vertex`."""
        return slice(0, self.split) if vertex < self.split else slice(self.split, self.size)

    def partners_of(self, vertex: int) -> slice:
        """The vertices that `vertex` could have an edge to."""
        return self.side_of(self.split if vertex < self.split else 0)


@dataclass(frozen=True, eq=False)
class Graph(Adjacency):
    """Listed edges. Rows are sorted, and an undirected edge is in two of them."""

    indptr: NDArray[np.int64]
    indices: Ints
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
        """Repeated edges become one, with the sum of their weights.

        A self-loop and an edge of zero weight are left out.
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

        # An edge is one word, its source above its target, so one sort orders everything.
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
        return None if self.weights is None else _sampling.cumulate_rows(self.indptr, self.weights)

    @property
    def undirected(self) -> "Graph":
        return self._symmetrised if self.directed else self

    @cached_property
    def _symmetrised(self) -> "Graph":
        return Graph.from_edges(
            self.sources(), self.indices, self.weights, size=self.size, split=self.split
        )

    def sources(self) -> Ints:
        """The row of each entry of `indices`."""
        return np.repeat(np.arange(self.size, dtype=np.int32), self.degrees)

    def neighbours(self, vertex: int) -> Ints:
        return self.indices[self.indptr[vertex] : self.indptr[vertex + 1]]

    def multiplier(self, scales: Floats | None = None) -> Callable[[Floats], Floats]:
        entries = None if self.weights is None else self.weights.astype(np.float32)
        if scales is not None:
            scaled = np.repeat(scales, self.degrees)
            scaled *= scales[self.indices]
            entries = scaled if entries is None else np.multiply(scaled, entries, out=scaled)

        def multiply(rows: Floats) -> Floats:
            out = np.empty_like(rows)
            arguments = rows, self.indptr, self.indices, entries, out
            share(_kernels.sum_rows, *arguments, rows=self.size, reads=len(self.indices))
            return out

        return multiply

    def hold_out(self, lottery: Lottery, fraction: float) -> tuple["Graph", Ints]:
        sources, targets = self.sources(), self.indices
        held = lottery(sources, targets, fraction)
        once = held if self.directed else held & (sources < targets)
        indptr = np.searchsorted(sources[~held], np.arange(self.size + 1, dtype=np.int32))
        weights = None if self.weights is None else self.weights[~held]
        rest = Graph(indptr, targets[~held], weights, self.directed, self.split)
        return rest, np.column_stack([sources[once], targets[once]])

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"edge_offsets": self.indptr, "edge_targets": self.indices}

    def digest(self) -> str:
        return digest_of(f"{self.directed} {self.split}", self.indptr, self.indices, self.weights)

    def _has_edges(self, pairs: Ints) -> NDArray[np.bool_]:
        return _sampling.has_edges(self.indptr, self.indices, pairs)


def stored_neighbours(arrays: dict[str, NDArray[Any]], vertex: int) -> NDArray[Any]:
    """A vertex's neighbours, from any graph's `arrays()`. It may be among them itself."""
    if "edge_offsets" in arrays:
        return arrays["edge_targets"][slice(*arrays["edge_offsets"][vertex : vertex + 2])]
    spans = arrays["spans"][slice(*arrays["span_offsets"][vertex : vertex + 2])]
    return np.concatenate([arrays["span_members"][start:stop] for start, stop in spans.tolist()])


def digest_of(text: str, *arrays: NDArray[Any] | None) -> str:
    hasher = hashlib.sha256(text.encode())
    for array in arrays:
        hasher.update(b"" if array is None else array.data)
    return hasher.hexdigest()


def _vertex_numbers(given: ArrayLike) -> Ints:
    values = np.asarray(given)
    numeric = values.ndim == 1 and values.dtype.kind in "iuf"
    if numeric and values.min(initial=0) >= 0 and values.max(initial=0).item() < 2**31 - 1:
        numbers = values.astype(np.int32, copy=False)
        if numbers is values or np.array_equal(numbers, values):
            return numbers
    raise DataError("an edge's ends must be whole numbers from 0 to 2,147,483,646")


def _pack(high: Ints, low: Ints, out: NDArray[np.int64]) -> None:
    out[:] = high
    out <<= 32
    out |= low


def _run_starts(keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts

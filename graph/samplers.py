"""Samplers, which draw the random subgraphs that a model trains on.

The sampler is part of the model: training minimises the loss expected over its subgraphs, so
another sampler gives other vectors. Sampled non-edges, called *negatives*, are added to each
subgraph's edges. "unigram" negatives pair a vertex with one that is drawn from `Sampler.noise`, and
"induced" ones are pairs of the subgraph's own vertices.
"""

import itertools
import math
import threading
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import IterableDataset, get_worker_info

from joinfit.errors import DataError
from joinfit.graph._sampling import Alias, Drawer, Method
from joinfit.graph.adjacency import Adjacency, Float32Array, Int32Array
from joinfit.graph.batch import Batch
from joinfit.graph.own_code import blaming

_CHUNK_PAIRS = 50_000
_PREPASS_VISITS = 8  # of each vertex, on average, in the estimate of inclusion probabilities
_PREPASS_DRAWS = (2_000, 400_000)  # at least and at most


@dataclass(eq=False)
class Sampler(IterableDataset[Batch]):
    """An endless stream of batches. To write a sampler in Python, subclass this and define `draw`.

    Batch i depends on the graph, the settings and i alone, so any number of threads or of
    DataLoader workers gives the same stream.
    """

    graph: Adjacency
    _: KW_ONLY
    seed: int = 0
    batch_size: int = 1  # subgraphs
    negatives: Literal["unigram", "induced"] = "unigram"
    negative_samples: int = 5  # for each vertex (unigram) or each edge (induced)
    unigram: Literal["inclusion", "degree"] = "degree"
    unigram_power: float = 0.75
    check_negatives: bool = True  # whether a unigram pair that is an edge is dropped
    edge_weight: float = 1.0

    METHOD: ClassVar[Method] = Method.GIVEN

    def draw(self, rng: np.random.Generator) -> ArrayLike:
        """Return the edges of one random subgraph, as pairs of vertex numbers."""
        raise NotImplementedError("a sampler must define draw(self, rng)")

    def batch(self, index: int) -> Batch:
        """Draw batch number `index`, with its negatives. Any thread may call this."""
        if not hasattr(self._per_thread, "drawer"):
            drawer = self._drawer(edge_weight=self.edge_weight)
            drawer.add_negatives(self.negative_samples, self.check_negatives, *self._noise_tables)
            self._per_thread.drawer = drawer
        first = index * self.batch_size
        return Batch.of(*self._draw(self._per_thread.drawer, self.seed, first, self.batch_size))

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        start, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        return map(self.batch, itertools.count(start, stride))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_per_thread"}

    def subgraphs(
        self, seed: int, count: int
    ) -> Iterator[tuple[Int32Array, Int32Array, Int32Array, Float32Array]]:
        """Yield `count` subgraphs with no negatives, a few at a time, from the stream of `seed`.

        Each item holds the `vertices`, `draws`, `pairs` and `weights` that a `Batch` would.
        """
        drawer = self._drawer()
        chunk = math.ceil(_CHUNK_PAIRS / self.pairs_per_subgraph)
        for first in range(0, count, chunk):
            yield self._draw(drawer, seed, first, min(chunk, count - first))

    @cached_property
    def pairs_per_subgraph(self) -> float:
        """The mean number of edges in a subgraph, estimated from a few draws."""
        drawer, pairs, drawn = self._drawer(), 0, 0
        while pairs < _CHUNK_PAIRS and drawn < 1_000:
            pairs += len(self._draw(drawer, 0, drawn, drawn + 1)[2])
            drawn += drawn + 1
        return max(1.0, pairs / drawn)

    @cached_property
    def noise(self) -> NDArray[np.float64]:
        """The distribution that negatives are drawn from. It sums to 1 on each bipartite side.

        A vertex's chance is in proportion to its strength (the total weight of its edges), or to
        its `inclusion`, raised to `unigram_power`.
        """
        graph = self.graph
        counts = graph.undirected.strengths if self.unigram == "degree" else self.inclusion()
        weights = np.where(counts > 0, (counts / counts.max()) ** self.unigram_power, 0)
        for side in (weights[: graph.split], weights[graph.split :]):
            side /= side.sum()
        return weights

    def inclusion(self) -> NDArray[np.float64]:
        """Return each vertex's chance of being in a subgraph, estimated from seeded draws."""
        # Counts start at the degrees, scaled to a mean of 1, so no vertex is ruled out.
        strengths = self.graph.undirected.strengths
        counts: NDArray[np.float64] = strengths / strengths.mean()
        wanted = _PREPASS_VISITS * self.graph.size / math.sqrt(self.pairs_per_subgraph)
        draws = int(np.clip(wanted, *_PREPASS_DRAWS))
        for vertices, hits, _, _ in self.subgraphs(self.seed + 2**63, draws):
            counts[vertices] += hits
        counts /= draws
        return counts

    def _settings(self) -> dict[str, Any]:
        """Return this sampler's own arguments for the compiled `Drawer`."""
        return {}

    @property
    def _method(self) -> Method:
        return self.METHOD if type(self).draw is Sampler.draw else Method.GIVEN

    def _drawer(self, **more: Any) -> Drawer:
        return Drawer(self.graph, self._method, **self._settings(), **more)

    def _draw(
        self, drawer: Drawer, seed: int, first: int, count: int
    ) -> tuple[Int32Array, Int32Array, Int32Array, Float32Array]:
        if self._method != Method.GIVEN:
            return drawer.draw(seed, first, count)
        streams = (np.random.default_rng([seed, first + i]) for i in range(count))
        with blaming(f"{type(self).__name__}.draw"):
            given = [self._checked(self.draw(rng)) for rng in streams]
        return drawer.draw(seed, first, count, given)

    def _checked(self, drawn: ArrayLike) -> Int32Array:
        edges = np.asarray(drawn)
        if edges.size and not (
            edges.shape[1:] == (2,)
            and edges.dtype.kind in "iu"
            and 0 <= edges.min() <= edges.max() < self.graph.size
        ):
            raise DataError(
                f"{type(self).__name__}.draw must return pairs of vertex numbers"
                f" from 0 to {self.graph.size - 1}"
            )
        return np.ascontiguousarray(edges.reshape(-1, 2), np.int32)

    @cached_property
    def _per_thread(self) -> threading.local:
        return threading.local()

    @cached_property
    def _noise_tables(self) -> list[Alias]:
        if self.negatives == "induced":
            return []
        split = self.graph.split
        far = Alias(self.noise[split:], split)
        return [Alias(self.noise[:split]), far] if split else [far]


@dataclass(eq=False, kw_only=True)
class InducedWalk(Sampler):
    """Draws a random walk from a uniform start, and takes all edges among its vertices."""

    walk_length: int = 40

    METHOD: ClassVar[Method] = Method.INDUCED_WALK

    @cached_property
    def _starts(self) -> Alias:
        return Alias((self.graph.degrees > 0).astype(np.float64))

    def _settings(self) -> dict[str, Any]:
        return {"starts": self._starts, "length": self.walk_length}


@dataclass(eq=False, kw_only=True)
class SkipgramWalk(InducedWalk):
    """Draws a random walk, and pairs its vertices up to `window` steps apart, like DeepWalk."""

    window: int = 5

    METHOD: ClassVar[Method] = Method.SKIPGRAM_WALK

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"window": self.window}


@dataclass(eq=False, kw_only=True)
class Node2vec(SkipgramWalk):
    """A `SkipgramWalk` that weighs a step back by 1/p, and a step further away by 1/q."""

    p: float = 1.0
    q: float = 1.0

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"p": self.p, "q": self.q}


@dataclass(eq=False, kw_only=True)
class PSampling(Sampler):
    """Keeps each vertex independently, and takes all edges among those kept.

    The probability is chosen so that about `sample_edges` edges remain.
    """

    sample_edges: int = 400

    METHOD: ClassVar[Method] = Method.P_SAMPLING

    @property
    def probability(self) -> float:
        """The chance that a vertex is kept. An edge remains with the square of it."""
        return min(1.0, math.sqrt(self.sample_edges / self.graph.edge_count))

    def inclusion(self) -> NDArray[np.float64]:
        p = self.probability
        return p * (1 - (1 - p) ** self.graph.undirected.degrees.astype(np.float64))

    def _settings(self) -> dict[str, Any]:
        return {"probability": self.probability}


@dataclass(eq=False, kw_only=True)
class UniformEdge(Sampler):
    """Draws `sample_edges` independent edges, each in proportion to its weight."""

    sample_edges: int = 800

    METHOD: ClassVar[Method] = Method.UNIFORM_EDGE

    def inclusion(self) -> NDArray[np.float64]:
        strengths = self.graph.undirected.strengths
        missed = np.maximum(1 - 2 * strengths / strengths.sum(), 0)
        return np.asarray(1 - missed**self.sample_edges)

    @cached_property
    def _starts(self) -> Alias:
        return Alias(self.graph.strengths)

    def _settings(self) -> dict[str, Any]:
        return {"starts": self._starts, "length": self.sample_edges}


SAMPLERS: dict[str, type[Sampler]] = {
    "skipgram_walk": SkipgramWalk,
    "induced_walk": InducedWalk,
    "p_sampling": PSampling,
    "uniform_edge": UniformEdge,
    "node2vec": Node2vec,
}

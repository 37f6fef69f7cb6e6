"""The model type `node_embedding`, which learns a vector for each vertex from a graph's edges.

A bipartite graph has two *sides*, each of which is named after the query's column for it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.frames import Rows
from joinfit.engine.graphs.options import LINK_OPTIONS, VERTEX_OPTIONS
from joinfit.engine.graphs.run import GraphRun
from joinfit.engine.graphs.vectors import Match, VectorModel, checked_k
from joinfit.engine.job import Job
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.errors import OptionError
from joinfit.graph.adjacency import Float32Array, stored_neighbours
from joinfit.graph.links import LinkScorer, link_priors
from joinfit.graph.loader.attributes import read_features
from joinfit.sql.snapshot import Snapshot


class Recommendation(NamedTuple):
    """A likely new edge from `source` to `vertex`. A higher score is likelier."""

    source: Any
    vertex: Any
    score: float


class NodeEmbedding(VectorModel):
    """A vector for each vertex, which finds similar vertices and recommends new edges."""

    OPTIONS: ClassVar[tuple[Option, ...]] = (
        *VERTEX_OPTIONS,
        *LINK_OPTIONS,
        Option("module", "python"),
        Option("loss", "python"),
        Option("features", "query"),
    )

    @classmethod
    def _train(cls, job: Job, run: GraphRun) -> Record:
        def read(snapshot: Snapshot) -> tuple[Float32Array | None, int]:
            query = job.options["features"]
            if not query:
                return None, 0
            return read_features(snapshot, query, run.named, job.memory_limit)

        features, filled = run.read(read)
        if filled:
            job.notice(f"{filled:,} missing feature values were filled with their column's mean")
        graph, spaces = run.named.graph, run.named.spaces
        fit = run.fit_links(
            run.fitting.GraphProblem(graph, features=features, known=run.known(spaces))
        )
        run.record.arrays = {
            **graph.arrays(),
            "link_priors": link_priors(fit.trainer.sampler.graph, fit.settings["unigram_power"]),
        }
        return run.finish(fit, fit.learned(), spaces)

    @classmethod
    def _check(cls, job: Job) -> None:
        if job.options["module"] is None:
            if job.options["features"]:
                raise OptionError("option features is for a model of your own: give module too")
            return
        for name in ("dim", "start", "start_deviation"):
            if job.options[name] is not None:
                raise OptionError(f"option {name} has no meaning for a module of your own")

    def recommend(self, vertex: Any, k: int = 10, side: str | None = None) -> Rows[Match]:
        """Return the `k` likeliest edges of `vertex` that the graph does not have yet.

        An id that is on both sides means the first column's, unless `side` says otherwise.
        """
        [best] = self._best_new([self._row(vertex, side, first_side_wins=True)], k)
        return self._matches(*best)

    def recommend_all(self, k: int = 10, side: str | None = None) -> Rows[Recommendation]:
        """Do `recommend` for every vertex of a side, which by default is the first column's."""
        span = next(iter(self._spans.values())) if side is None else self._span(side)
        rows, ids = range(span.start, span.stop), self._ids
        found = (
            Recommendation(ids[row], ids[other], score)
            for row, (best, scores) in zip(rows, self._best_new(rows, k), strict=True)
            for other, score in zip(best.tolist(), scores.tolist(), strict=True)
        )
        return Rows(found, Recommendation._fields)

    def _best_new(
        self, rows: Sequence[int], k: int
    ) -> Iterator[tuple[NDArray[np.intp], Float32Array]]:
        """Yield the `k` best new partners and their scores, for each of some rows of one side."""
        arrays = self.record.arrays
        if "link_priors" not in arrays:
            raise OptionError(
                "recommend needs the graph's edges, which come only with a model that is shared or"
                " exported whole"
            )
        # The candidates are the other side if there is one, and else the only side.
        partners = min(self._spans.values(), key=lambda span: span.start <= rows[0] < span.stop)
        scorer = LinkScorer(self._vertices.vectors, arrays["link_priors"])
        return scorer.best_new(rows, partners, partial(stored_neighbours, arrays), checked_k(k))

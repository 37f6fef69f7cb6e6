"""The model type `category_embedding`, which learns a vector for each category of vertex."""

from typing import ClassVar

import numpy as np

from joinfit.engine.graphs.options import GRAPH_OPTIONS, LINK_OPTIONS
from joinfit.engine.graphs.run import GraphRun
from joinfit.engine.graphs.vectors import VectorModel
from joinfit.engine.job import Job
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.errors import DataError


class CategoryEmbedding(VectorModel):
    """Vectors for categories, such as genres. A vertex's vector is the sum of its categories'."""

    OPTIONS: ClassVar[tuple[Option, ...]] = (
        *GRAPH_OPTIONS,
        *LINK_OPTIONS,
        Option("categories", "query"),
    )
    REQUIRED: ClassVar[str | None] = "categories"

    @classmethod
    def _train(cls, job: Job, run: GraphRun) -> Record:
        tags = run.read_tags("categories")
        graph, spaces = run.named.graph, [tags.names]
        tagged = np.diff(tags.matrix.indptr) > 0
        tagged_neighbours = graph.multiplier()(tagged.astype(np.float32)[:, None])
        if not tagged_neighbours[tagged].any():
            raise DataError(
                "no edge joins two vertices that have categories, so nothing can be learned"
                + ("; categories cover one side of a bipartite graph" if graph.split else "")
            )
        untagged = int((~tagged).sum())
        run.record.counts["vertices_without_categories"] = untagged
        if untagged:
            job.notice(f"{untagged:,} vertices have no category, so their pairs teach nothing")
        problem = run.fitting.GraphProblem(graph, categories=tags.matrix, known=run.known(spaces))
        fit = run.fit_links(problem)
        return run.finish(fit, fit.learned(), spaces)

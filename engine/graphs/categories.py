"""`category_embedding`: a vector for each category. A vertex is the sum of its categories."""

import numpy as np

from joinfit.engine.graphs.options import GRAPH_OPTIONS, LINK_OPTIONS
from joinfit.engine.graphs.run import Run
from joinfit.engine.graphs.vectors import VectorModel
from joinfit.engine.job import Job
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.errors import DataError


class CategoryEmbedding(VectorModel):
    OPTIONS = (*GRAPH_OPTIONS, *LINK_OPTIONS, Option("categories", "query"))
    REQUIRED = "categories"

    @classmethod
    def _train(cls, job: Job, run: Run) -> Record:
        tags = run.read_tags("categories")
        graph, spaces = run.named.graph, [tags.names]
        tagged = np.diff(tags.matrix.indptr) > 0
        if not graph.multiplier()(tagged.astype(np.float32)[:, None])[tagged].any():
            raise DataError(
                "no edge joins two vertices that have categories, so nothing can be learned"
                + ("; categories cover one side of a bipartite graph" if graph.split else "")
            )
        run.record.counts["vertices_without_categories"] = bare = int((~tagged).sum())
        if bare:
            job.notice(f"{bare:,} vertices have no category, so their pairs teach nothing")
        problem = run.fitting.Problem(graph, categories=tags.matrix, known=run.known(spaces))
        fit = run.fit_links(problem)
        return run.finish(fit, fit.learned(), spaces)

"""k-means with 8 clusters, beside exporting the same features to scikit-learn's KMeans."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks import ours
from benchmarks.datasets.workloads import WORKLOADS
from benchmarks.harness import Case, Check, Clock, Figures, Route, Suite, peer
from benchmarks.peers.problem import Problem

CLUSTERS = 8
_BATCH_ROWS = 500_000


def _kmeans(problem: Problem, clock: Clock, **options: Any) -> Callable[[], Figures]:
    workload = replace(problem.workload, query=f"SELECT * {problem.rows}")  # the peer's rows
    model = ours.train_on(clock, problem.dsn, workload, "kmeans", clusters=CLUSTERS, **options)

    def figures() -> Figures:
        """Work the inertia out from the model's predictions, so as not to take its word for it."""
        from benchmarks.peers.arrow import read_join
        from benchmarks.peers.flat import inertia

        table = read_join(problem)
        batches = (
            table[start : start + _BATCH_ROWS] for start in range(0, len(table), _BATCH_ROWS)
        )
        clusters = np.concatenate([model.predict(batch) for batch in batches])
        return {
            "Inertia": inertia(problem, table, clusters),
            "model.inertia": model.inertia,
            "Stages": ours.stages(model),
        }

    return figures


def cases(name: str, options: Namespace) -> Iterator[Case]:
    problem = Problem.prepare(options.dsn, WORKLOADS[name])
    checks = [Check.no_higher("Inertia", ["export"], 0.01)]
    routes = {
        "joinfit": Route(partial(_kmeans, problem, eval_fraction=0), checks),
        "defaults": Route(partial(_kmeans, problem), checks),
        "export": peer("in_sklearn:kmeans", problem, CLUSTERS),
    }
    yield Case(name, routes)


SUITE = Suite(cases, list(WORKLOADS), ["retailer_1m", "retailer"])

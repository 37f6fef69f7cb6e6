"""PCA, beside scikit-learn on the exported join and beside sums in DuckDB."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import ours
from benchmarks.datasets.workloads import WORKLOADS
from benchmarks.harness import Case, Check, Clock, Figures, Route, Suite, peer
from benchmarks.peers.problem import Problem

COMPONENTS = 10


def _pca(problem: Problem, clock: Clock) -> Figures:
    workload = replace(problem.workload, query=f"SELECT * {problem.rows}")  # the peers' rows
    model = ours.train_on(
        clock, problem.dsn, workload, "pca", components=COMPONENTS, eval_fraction=0
    )
    return {"answer": np.asarray(model.explained_variance_ratio).tolist()}


def _spectrum_distance(model: Figures, reference: Figures) -> float:
    return np.abs(np.divide(model["answer"], reference["answer"]) - 1).max()


def cases(name: str, options: Namespace) -> Iterator[Case]:
    problem = Problem.prepare(options.dsn, WORKLOADS[name])
    checks = [Check([reference], _spectrum_distance, 1e-6) for reference in ("duckdb", "export")]
    routes = {
        "joinfit": Route(partial(_pca, problem), checks),
        "duckdb": peer("covariance:pca", problem, COMPONENTS),
        "export": peer("in_sklearn:pca", problem, COMPONENTS),
    }
    yield Case(name, routes)


SUITE = Suite(cases, list(WORKLOADS), ["retailer"])

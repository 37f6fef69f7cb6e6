"""Naive Bayes for whether Retailer's stock is high, beside exporting to scikit-learn."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import ours
from benchmarks.datasets.workloads import RETAILERS, WHERE_OPTION, WORKLOADS
from benchmarks.harness import Case, Check, Clock, Figures, Route, Suite, peer
from benchmarks.peers.problem import Problem


def _bayes(problem: Problem, clock: Clock, **options: Any) -> Figures:
    model = ours.train_on(clock, problem.dsn, problem.workload, "naive_bayes", **options)
    variances = [row.weight for row in model.weights() if row.category == "variance"]
    return {"Mean log variance": np.log(variances).mean()}


def cases(name: str, options: Namespace) -> Iterator[Case]:
    workload = WORKLOADS[name].with_label_above(200).where(options.where)
    problem = Problem.prepare(options.dsn, workload)
    checks = [Check.equal("Mean log variance", ["export"], 1e-6)]
    routes = {
        "joinfit": Route(partial(_bayes, problem), checks),
        "database": Route(partial(_bayes, problem, execution="database"), checks),
        "export": peer("in_sklearn:naive_bayes", problem),
    }
    yield Case(name, routes)


SUITE = Suite(cases, RETAILERS, ["retailer_1m"], WHERE_OPTION)

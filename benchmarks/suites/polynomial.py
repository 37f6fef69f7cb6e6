"""Polynomial regression of degree 2, beside exporting the join to scikit-learn."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from benchmarks import ours
from benchmarks.datasets.workloads import L2_REG, WHERE_OPTION, WORKLOADS
from benchmarks.harness import Case, Check, Route, Suite, peer
from benchmarks.peers.problem import Problem


def cases(name: str, options: Namespace) -> Iterator[Case]:
    problem = Problem.prepare(options.dsn, WORKLOADS[name].where(options.where))
    defaults = partial(ours.regression, problem, model_type="polynomial_reg")
    fixed = partial(defaults, l2_reg=L2_REG, eval_fraction=0)
    checks = [Check.equal("RMSE", ["export", "export_in_chunks"], 1e-6)]
    routes = {
        "joinfit": Route(fixed, checks),
        "database": Route(partial(fixed, execution="database"), checks),
        "defaults": Route(defaults),
        "ridge_in_database": Route(partial(fixed, model_type="linear_reg", execution="database")),
        "export": peer("polynomial:whole", problem, by_default=False),
        "export_in_chunks": peer("polynomial:in_chunks", problem, by_default=False),
    }
    yield Case(name, routes)


SUITE = Suite(cases, list(WORKLOADS), ["retailer_1m"], WHERE_OPTION)

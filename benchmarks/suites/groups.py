"""A ridge model for each of Retailer's stores, beside a loop over scikit-learn's."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import ours
from benchmarks.datasets.workloads import L2_REG, RETAILERS, WHERE_OPTION, WORKLOADS
from benchmarks.harness import Case, Check, Route, Suite, peer
from benchmarks.peers.problem import Problem

_JOIN = "inventory JOIN item USING (ksn) JOIN weather USING (locn, dateid)"


def cases(name: str, options: Namespace) -> Iterator[Case]:
    workload = WORKLOADS[name]
    columns = [workload.label, "locn, prize, maxtemp, mintemp, meanwind", *workload.categorical]
    query = f"SELECT {', '.join(columns)} FROM {_JOIN}"
    workload = replace(workload, query=query, categorical=("locn", *workload.categorical))
    problem = Problem.prepare(options.dsn, workload.where(options.where))
    defaults = partial(ours.regression, problem, model_type="linear_reg", group_by="locn")
    fixed = partial(defaults, l2_reg=L2_REG, eval_fraction=0)
    checks = [Check.equal("RMSE", ["export"], 1e-6)]
    routes = {
        "joinfit": Route(fixed, checks),
        "database": Route(partial(fixed, execution="database"), checks),
        "defaults": Route(defaults),
        "export": peer("in_sklearn:ridge_by_group", problem, "locn"),
    }
    yield Case(name, routes)


SUITE = Suite(cases, RETAILERS, ["retailer_1m"], WHERE_OPTION)

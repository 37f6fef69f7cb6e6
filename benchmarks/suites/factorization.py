"""A factorisation machine of rank 8, beside exporting the join to xLearn.

The case `ratings` is MovieLens with only the user and the film. The two tools minimise different
objectives, so their errors are shown but not compared.
"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import ours
from benchmarks.datasets.workloads import L2_REG, WHERE_OPTION, WORKLOADS
from benchmarks.harness import Case, Clock, Figures, Route, Suite, peer
from benchmarks.peers.problem import Problem

RANK = 8
_WORKLOADS = WORKLOADS | {
    "ratings": replace(
        WORKLOADS["movielens"],
        query="SELECT rating, userid, movieid FROM ratings",
        categorical=("userid", "movieid"),
    )
}


def _factorization(problem: Problem, clock: Clock, **options: Any) -> Figures:
    model = ours.train_on(
        clock, problem.dsn, problem.workload, "factorization_machine", rank=RANK, **options
    )
    source = {"Trained on": model.record.parameters["trained_on"]}
    return ours.error_figures(model) | ours.solver_figures(model) | source


def cases(name: str, options: Namespace) -> Iterator[Case]:
    problem = Problem.prepare(options.dsn, _WORKLOADS[name].where(options.where))
    defaults = partial(_factorization, problem)
    ridge = partial(ours.regression, problem, model_type="linear_reg")
    fixed = {"l2_reg": L2_REG, "eval_fraction": 0}
    routes = {
        "joinfit": Route(partial(defaults, **fixed)),
        "defaults": Route(defaults),
        "database": Route(partial(defaults, **fixed, execution="database"), by_default=False),
        "on_relations": Route(partial(defaults, **fixed, train_on="relations"), by_default=False),
        "ridge": Route(ridge, by_default=False),
        "ridge_in_database": Route(partial(ridge, **fixed, execution="database")),
        "xlearn": peer("in_xlearn:fit", problem, RANK, by_default=False),
    }
    yield Case(name, routes)


SUITE = Suite(cases, list(_WORKLOADS), ["retailer"], WHERE_OPTION)

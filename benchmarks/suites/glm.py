"""Logistic regression, the SVM and Poisson regression, beside exporting to scikit-learn."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import ours
from benchmarks.datasets.workloads import L2_REG, WORKLOADS
from benchmarks.harness import Case, Check, Clock, Figures, Route, Suite, peer
from benchmarks.peers.problem import Problem

# A label is above this in about half of the rows.
_MEDIANS = {"inventoryunits": 189, "arr_delay": -5, "rating": 3.5, "inducted": 0}
# Each solver has the loosest `tol` at which it ends near 1e-6 of the minimum on Retailer.
_SOLVERS = {"newton_cholesky": 1e-3, "newton_cg": 1e-4, "lbfgs": 1e-5}


def _glm(problem: Problem, clock: Clock, **options: Any) -> Figures:
    model = ours.train_on(clock, problem.dsn, problem.workload, **options)
    return ours.solver_figures(model) | {"Stages": ours.stages(model)}


def cases(name: str, options: Namespace) -> Iterator[Case]:
    workload = WORKLOADS[name]
    if options.model != "poisson_reg":
        workload = workload.with_label_above(_MEDIANS[workload.label])
    problem = Problem.prepare(options.dsn, workload)
    defaults = partial(_glm, problem, model_type=options.model)
    fixed = partial(defaults, l2_reg=L2_REG, eval_fraction=0)
    routes = {
        "joinfit": Route(fixed, [Check.no_higher("Objective", list(_SOLVERS), 1e-5)]),
        "defaults": Route(defaults),
        "exponential": Route(partial(fixed, loss="exponential"), by_default=False),
    }
    for solver, tol in _SOLVERS.items():
        arguments = problem, options.model, solver.replace("_", "-"), tol
        routes[solver] = peer("in_sklearn:glm", *arguments, by_default=solver == "newton_cholesky")
    yield Case(f"{name}/{options.model}", routes)


SUITE = Suite(
    cases,
    [name for name, workload in WORKLOADS.items() if workload.label in _MEDIANS],
    ["retailer"],
    {"--model": {"default": "logistic_reg", "choices": ("logistic_reg", "svm", "poisson_reg")}},
)

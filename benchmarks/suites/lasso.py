"""The lasso, beside scikit-learn on the exported join and on sums from DuckDB."""

from argparse import Namespace
from collections.abc import Iterator
from functools import cache, partial

from benchmarks.datasets.workloads import L2_REG, WORKLOADS
from benchmarks.harness import Case, Check, Figures, Route, Suite, peer
from benchmarks.peers.problem import Problem
from benchmarks.suites.ridge import linear_reg


def cases(name: str, options: Namespace) -> Iterator[Case]:
    from benchmarks.peers.covariance import Covariance  # here, to keep it out of joinfit's memory

    problem, l1_reg = Problem.prepare(options.dsn, WORKLOADS[name]), options.l1_reg
    covariance = cache(lambda: Covariance(problem))

    def excess(model: Figures, reference: Figures) -> float:
        """Return the share by which a model's objective is above the reference's."""
        objective = covariance().lasso_objective
        return objective(model, l1_reg) / objective(reference, l1_reg) - 1

    checks = [Check([reference], excess, 1e-6) for reference in ("duckdb", "export")]
    routes = {
        "ridge": Route(partial(linear_reg, problem, l2_reg=L2_REG, eval_fraction=0)),
        "joinfit": Route(partial(linear_reg, problem, l1_reg=l1_reg, eval_fraction=0), checks),
        "duckdb": peer("covariance:lasso", problem, l1_reg),
        "export": peer("in_sklearn:lasso", problem, l1_reg),
    }
    yield Case(name, routes)


SUITE = Suite(cases, list(WORKLOADS), ["retailer"], {"--l1-reg": {"type": float, "default": 1e-3}})

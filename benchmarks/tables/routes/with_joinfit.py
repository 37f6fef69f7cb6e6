"""joinfit's own routes."""

from functools import partial
from typing import Any

import joinfit
import joinfit.engine.database  # both are imported on first use, and no route's imports are timed
import joinfit.engine.models.linear
from benchmarks.tables.problem import Answer, Problem
from benchmarks.tables.workloads import L2_REG
from joinfit.engine.progress import Progress


def _fit(problem: Problem, **options: Any) -> Answer:
    workload = problem.workload
    with joinfit.connect(problem.dsn, progress=Progress()) as db:
        model: Any = db.train(
            None,
            workload.query,
            model_type="linear_reg",
            label=workload.label,
            categorical=workload.categorical,
            **options,
        )
        return Answer({(feature, category): w for feature, category, w in model.weights()})


fit_anywhere = partial(_fit, l2_reg=L2_REG, eval_fraction=0)
fit_in_database = partial(fit_anywhere, execution="database")
fit_in_client = partial(fit_anywhere, execution="client")


def fit_with_defaults(problem: Problem) -> None:
    """Holds rows out and picks its own penalty, so no peer has its answer."""
    _fit(problem)

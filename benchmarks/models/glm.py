"""Time the linear models by loss, beside exporting the join to scikit-learn.

Each route prints the objective that it reached. A peer's is worked out after its clock has stopped.
"""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.models.harness import (
    ModelProblem,
    loaded,
    parser,
    stages,
    time_route,
    train,
    warmed,
)
from benchmarks.tables.problem import Problem
from benchmarks.tables.workloads import L2_REG, WORKLOADS

# What a label is above, in about half of the rows.
MEDIANS = {"inventoryunits": 189, "arr_delay": -5, "rating": 3.5, "inducted": 0}


def solved(model: Any) -> str:
    steps = f"{model.record.parameters['iterations']} steps{'' if model.converged else ', stopped'}"
    return f"objective {model.objective:.10f}; {steps}; {stages(model)}"


def defaults(problem: ModelProblem, **options: Any) -> str:
    return solved(train(problem, **options))


def export(problem: Problem, **options: int) -> tuple[Any, Any]:
    """The standardised, one-hot matrix, by row as the solvers take it; and the label."""
    from benchmarks.tables.routes.flat import matrix

    return matrix(problem, "C", **options)[1:3]


def scikit_learn(problem: ModelProblem, solver: str, tol: float) -> Any:
    """Each solver has the loosest `tol` at which it ends near 1e-6 of the minimum on Retailer."""
    from sklearn.linear_model import LogisticRegression, PoissonRegressor
    from sklearn.svm import LinearSVC

    start = time.perf_counter()
    x, y = export(problem)
    seconds, strength = time.perf_counter() - start, 1 / (L2_REG * len(y))
    model = {
        "logistic_reg": partial(LogisticRegression, C=strength, solver=solver),
        "poisson_reg": partial(PoissonRegressor, alpha=L2_REG, solver=solver),
        # It has one solver, which penalises the intercept too, unless that is scaled up.
        "svm": partial(LinearSVC, C=strength, loss="hinge", intercept_scaling=10),
    }[problem.model_type](tol=tol, max_iter=100_000)
    return partial(_objective, problem.model_type, model.fit(x, y), x, y, seconds)


def _objective(model_type: str, model: Any, x: Any, y: Any, export_seconds: float) -> str:
    from scipy.special import kl_div

    weights = model.coef_.ravel()
    scores = x @ weights + model.intercept_
    if model_type == "poisson_reg":
        losses = kl_div(y, np.exp(scores))
    else:
        margins = scores * (2 * y - 1)
        losses = np.maximum(1 - margins, 0) if model_type == "svm" else np.logaddexp(0, -margins)
    value = losses.mean() + L2_REG / 2 * weights @ weights
    return f"objective {value:.10f}; {np.max(model.n_iter_)} steps; export {export_seconds:.1f}"


joinfit = partial(defaults, l2_reg=L2_REG, eval_fraction=0)
exponential = partial(joinfit, loss="exponential")
lbfgs = partial(scikit_learn, solver="lbfgs", tol=1e-5)
newton_cg = partial(scikit_learn, solver="newton-cg", tol=1e-4)
newton_cholesky = partial(scikit_learn, solver="newton-cholesky", tol=1e-3)

OUR_MODULES = ("joinfit.engine.database", "joinfit.engine.models.glm")
FLAT = "benchmarks.tables.routes.flat"
# What each route imports. No route's imports are timed.
ROUTES = dict.fromkeys(("joinfit", "defaults", "exponential"), OUR_MODULES) | dict.fromkeys(
    ("lbfgs", "newton_cg", "newton_cholesky"), (FLAT, "sklearn.linear_model", "sklearn.svm")
)


def main() -> None:
    own = parser(__doc__, ROUTES, ["joinfit", "defaults", "newton_cholesky"])
    own.add_argument(
        "--model", default="logistic_reg", choices=("logistic_reg", "svm", "poisson_reg")
    )
    arguments = own.parse_args()
    workload = WORKLOADS[arguments.workload]
    if (label := workload.label) not in MEDIANS:
        own.error(f"there is no task for {arguments.workload}")
    if arguments.model != "poisson_reg":
        first, rest = workload.query.split(",", 1)
        value = first.removeprefix("SELECT ").removesuffix(f" AS {label}")
        query = f"SELECT ({value} > {MEDIANS[label]})::int AS {label},{rest}"
        workload = replace(workload, query=query)
    with loaded(arguments.dsn, workload) as dsn:
        problem = warmed(dsn, workload, model_type=arguments.model)
        for route in arguments.routes:
            time_route("glm", route, problem, arguments.budget, ROUTES[route])


if __name__ == "__main__":
    main()

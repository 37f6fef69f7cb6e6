"""Time the linear models by loss, beside exporting the join to scikit-learn.

Each route prints the objective that it reached. A peer's is worked out after its clock has stopped.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from benchmarks.tables.datasets import dataset_dsn, ensure_loaded
from benchmarks.tables.measure import Measurement, in_new_process, measure
from benchmarks.tables.problem import Problem, scan
from benchmarks.tables.server import benchmark_server
from benchmarks.tables.workloads import L2_REG, WORKLOADS, Workload

# What a label is above, in about half of the rows.
MEDIANS = {"inventoryunits": 189, "arr_delay": -5, "rating": 3.5, "inducted": 0}


@dataclass(frozen=True)
class ModelProblem(Problem):
    model_type: str = ""


def train(problem: ModelProblem, **options: Any) -> Any:
    import joinfit
    from joinfit.engine.progress import Progress

    workload = problem.workload
    options |= {"label": workload.label, "categorical": workload.categorical}
    with joinfit.connect(problem.dsn, progress=Progress()) as db:
        return db.train(None, workload.query, model_type=problem.model_type, **options)


def solved(model: Any) -> str:
    stages = ", ".join(f"{name} {seconds:.2f}" for name, seconds in model.record.timings.items())
    steps = f"{model.record.parameters['iterations']} steps{'' if model.converged else ', stopped'}"
    return f"objective {model.objective:.10f}; {steps}; {stages}"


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


def _measure(route: str, modules: Sequence[str], problem: Problem, budget: float) -> Measurement:
    for module in modules:
        resolve_name(module)
    found: Any = measure(route, problem, budget)
    return replace(found, answer=found.answer() if callable(found.answer) else found.answer)


def parser(description: str, routes: Sequence[str], default: list[str]) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("workload", nargs="?", default="retailer", choices=WORKLOADS)
    made.add_argument("--dsn", help="a server to use in place of the embedded one")
    made.add_argument("--routes", nargs="+", default=default, choices=routes)
    made.add_argument("--budget", type=float, default=10, help="seconds to repeat a route for")
    return made


def run(
    module: str, routes: dict[str, Any], arguments: Any, workload: Workload, model_type: str
) -> None:
    with benchmark_server(arguments.dsn) as server:
        in_new_process(ensure_loaded, server, workload.dataset)
        problem = ModelProblem.describe(dataset_dsn(server, workload.dataset), workload)
        problem = replace(problem, model_type=model_type)
        scan(problem)
        for route in arguments.routes:
            name = f"benchmarks.models.{module}:{route}"
            found = in_new_process(_measure, name, routes[route], problem, arguments.budget)
            figures = f"{found.seconds:8.2f} s{found.megabytes:7.0f} MB"
            print(f"{route:17}{figures}  {found.answer}", flush=True)


def main() -> None:
    own = parser(__doc__, list(ROUTES), ["joinfit", "defaults", "newton_cholesky"])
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
    run("glm", ROUTES, arguments, workload, arguments.model)


if __name__ == "__main__":
    main()

"""The lasso and PCA, beside scikit-learn on the exported join and beside sums in DuckDB.

Each route's objective or spectrum is compared with joinfit's, and a difference is a failure.
"""

import sys
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from benchmarks.models.harness import ModelProblem, loaded, parser, time_route, train, warmed
from benchmarks.tables.measure import in_new_process
from benchmarks.tables.problem import INTERCEPT, Answer, Problem, answer_in_own_units
from benchmarks.tables.workloads import L2_REG, WORKLOADS

COMPONENTS = 10
AGREEMENT = 1e-6
_CONVERGED = {"tol": 1e-8, "max_iter": 100_000}


def _regression(problem: Problem, **penalty: float) -> Answer:
    model = train(problem, model_type="linear_reg", eval_fraction=0, **penalty)
    return Answer({(feature, level): weight for feature, level, weight in model.weights()})


our_ridge = partial(_regression, l2_reg=L2_REG)


def our_lasso(problem: ModelProblem) -> Answer:
    return _regression(problem, l1_reg=problem.l1_reg)


def our_pca(problem: Problem) -> Any:
    """Of the rows and columns that the peers' routes read."""
    options = {"components": COMPONENTS, "eval_fraction": 0}
    model = train(problem, f"SELECT * {problem.rows}", model_type="pca", **options)
    return model.explained_variance_ratio


def exported_lasso(problem: ModelProblem) -> Answer:
    from sklearn.linear_model import Lasso

    from benchmarks.tables.routes import flat

    keys, x, y, scales = flat.matrix(problem)
    if sparse.issparse(x):
        x = x.tocsc()
        x.indices, x.indptr = sparse.safely_cast_index_arrays(x, np.int32)
    lasso = Lasso(problem.l1_reg, precompute=not sparse.issparse(x), copy_X=False, **_CONVERGED)
    lasso.fit(x, y)
    return answer_in_own_units(keys, lasso.coef_, lasso.intercept_, scales)


def exported_pca(problem: Problem) -> Any:
    from sklearn.decomposition import PCA

    from benchmarks.tables.routes import flat

    x = flat.matrix(problem)[1]
    solver = "arpack" if sparse.issparse(x) else "covariance_eigh"
    return PCA(COMPONENTS, svd_solver=solver, copy=False).fit(x).explained_variance_ratio_


class _Covariance:
    """Of the levels and the standardised numbers, and last the label, from sums in DuckDB."""

    def __init__(self, problem: Problem) -> None:
        from benchmarks.tables.routes import flat_sums, in_duckdb

        levels, numbers, means, moments = flat_sums.moments_of(problem, in_duckdb.sums(problem))
        matrix = moments - np.outer(means, means)
        self.keys = [*levels, *((name, None) for name in numbers[:-1])]
        self.units = np.ones(len(means))
        self.units[len(levels) : -1] = np.sqrt(matrix.diagonal()[len(levels) : -1])
        self.matrix, self.means = matrix / np.outer(self.units, self.units), means

    def objective(self, answer: Answer, l1_reg: float) -> float:
        weights = np.array([*(answer.weights[key] for key in self.keys), -1])
        scaled, bias = weights * self.units, answer.weights[INTERCEPT] + weights @ self.means
        return (scaled @ self.matrix @ scaled + bias**2) / 2 + l1_reg * abs(scaled[:-1]).sum()


def duckdb_lasso(problem: ModelProblem) -> Answer:
    """scikit-learn is given the Gram matrix, and stand-ins for the rows."""
    from sklearn.linear_model import lasso_path

    own = _Covariance(problem)
    gram, target = own.matrix[:-1, :-1].copy(), own.matrix[-1, :-1].copy()
    x, y = np.zeros((1, len(gram)), order="F"), np.sqrt(own.matrix[-1, -1:])
    settings = {"precompute": gram, "Xy": target, "check_input": False, **_CONVERGED}
    weights = lasso_path(x, y, alphas=[problem.l1_reg], **settings)[1][:, 0] / own.units[:-1]
    intercept = {INTERCEPT: own.means[-1] - weights @ own.means[:-1]}
    return Answer(intercept | dict(zip(own.keys, weights.tolist(), strict=True)))


def duckdb_pca(problem: Problem) -> Any:
    matrix = _Covariance(problem).matrix[:-1, :-1]
    leading = (len(matrix) - COMPONENTS, len(matrix) - 1)
    return linalg.eigvalsh(matrix, subset_by_index=leading)[::-1] / matrix.trace()


# What each route imports. No route's imports are timed.
_OURS = ("joinfit.engine.database", "joinfit.engine.models.linear", "joinfit.engine.models.pca")
_EXPORT = ("benchmarks.tables.routes.export", "sklearn.decomposition")
_DUCKDB = ("benchmarks.tables.routes.in_duckdb", "sklearn.linear_model")
ROUTES = {
    "our_ridge": _OURS,
    "our_lasso": _OURS,
    "duckdb_lasso": _DUCKDB,
    "exported_lasso": _EXPORT,
    "our_pca": _OURS,
    "duckdb_pca": _DUCKDB,
    "exported_pca": _EXPORT,
}


def _differences(problem: ModelProblem, answers: dict[str, Any]) -> dict[str, float]:
    """How far joinfit's objective is above each peer's, or its spectrum from each peer's."""
    found, covariance = {}, None
    for route, theirs in answers.items():
        whose, model = route.split("_")
        if whose == "our" or (ours := answers.get(f"our_{model}")) is None:
            continue
        if model == "pca":
            found[route] = abs(ours / theirs - 1).max()
        else:
            covariance = covariance or _Covariance(problem)
            objective = partial(covariance.objective, l1_reg=problem.l1_reg)
            found[route] = objective(ours) / objective(theirs) - 1
    return found


def main() -> int:
    own = parser(__doc__, ROUTES, list(ROUTES))
    own.add_argument("--l1-reg", type=float, default=1e-3)
    arguments = own.parse_args()
    workload = WORKLOADS[arguments.workload]
    with loaded(arguments.dsn, workload) as dsn:
        problem = warmed(dsn, workload, l1_reg=arguments.l1_reg)
        answers = {
            route: time_route("linear", route, problem, arguments.budget, ROUTES[route])
            for route in arguments.routes
        }
        differences = in_new_process(_differences, problem, answers)
    for route, difference in differences.items():
        print(f"joinfit differs from {route} by {difference:.1e}")
    return int(any(not difference <= AGREEMENT for difference in differences.values()))


if __name__ == "__main__":
    sys.exit(main())

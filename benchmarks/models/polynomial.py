"""Time polynomial regression, naive Bayes and a ridge for each group, beside exporting the join.

Each route prints a figure of its fit, which is the same for all routes that fit the same model.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from benchmarks.models.harness import ModelProblem, loaded, parser, time_route, train, warmed
from benchmarks.tables.routes.flat import exported
from benchmarks.tables.workloads import L2_REG, WORKLOADS, Workload

GROUP = "locn"

_CHUNK_ROWS = 10_000
_DENSE_COLUMNS = 5000  # past this, a sparse matrix and conjugate gradients are the faster way


def _objective(error: float, weights: Any) -> str:
    return f"objective {(error + L2_REG * weights @ weights) / 2:.9g}"


def polynomial(problem: ModelProblem, **options: Any) -> str:
    model = train(problem, model_type="polynomial_reg", l2_reg=L2_REG, eval_fraction=0, **options)
    scales, numbers = model.record.parameters["deviations"], model.predictor.features.numbers
    weights = [
        terms.weights[:, place, 0] * np.prod([scales[numbers[slot].name] for slot in monomial])
        for terms in model.predictor.form.terms
        for place, monomial in enumerate(terms.monomials)
    ]
    return _objective(model.metrics["rmse"] ** 2, np.concatenate(weights[1:]))


def polynomial_with_defaults(problem: ModelProblem) -> str:
    return f"held-out R² {train(problem, model_type='polynomial_reg').metrics['r2']:.4f}"


def ridge_in_database(problem: ModelProblem) -> str:
    options = {"l2_reg": L2_REG, "eval_fraction": 0, "execution": "database"}
    return f"R² {train(problem, model_type='linear_reg', **options).metrics['r2']:.4f}"


class _Expansion:
    """PolynomialFeatures, without a level's square and the pairs of levels that no row has."""

    def __init__(self, problem: ModelProblem) -> None:
        flat = exported(problem)
        self.y, x, codes = flat.y, flat.numbers, flat.codes
        rows = np.arange(len(x) + 1)
        ones = [sparse.csr_array((np.ones(len(x)), own, rows)) for own in codes.values()]
        self._x = sparse.hstack([sparse.csr_array(x), *ones], format="csr")
        levels, count = self._x[:, x.shape[1] :], self._x.shape[1]
        together = np.ones((count, count), bool)
        together[x.shape[1] :, x.shape[1] :] = sparse.triu(levels.T @ levels, 1).toarray() > 0
        self.kept = np.flatnonzero(np.append([True] * count, together[np.triu_indices(count)]))
        self._features = PolynomialFeatures(2, include_bias=False).fit(self._x[:1])

    def whole(self) -> Any:
        if len(self.kept) > _DENSE_COLUMNS:
            return self._features.transform(self._x)[:, self.kept]
        matrix = np.empty((len(self.y), len(self.kept)))
        for rows, chunk in self.chunks():
            matrix[rows] = chunk
        return matrix

    def chunks(self) -> Iterator[tuple[slice, Any]]:
        for start in range(0, len(self.y), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield rows, self._features.transform(self._x[rows])[:, self.kept].toarray()


def polynomial_by_export(problem: ModelProblem) -> str:
    expansion = _Expansion(problem)
    h, y = expansion.whole(), expansion.y
    solver = "sparse_cg" if sparse.issparse(h) else "cholesky"
    ridge = Ridge(len(y) * L2_REG, solver=solver, tol=1e-8, copy_X=False).fit(h, y)
    residuals = h @ ridge.coef_ - y  # a dense h has been centred in place
    return _objective(residuals.var(), ridge.coef_)


def polynomial_in_chunks(problem: ModelProblem) -> str:
    """Ridge's own equations, added up a chunk at a time: for monomials that outgrow memory."""
    expansion = _Expansion(problem)
    y, size = expansion.y - expansion.y.mean(), len(expansion.kept)
    gram, target, means = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    for rows, chunk in expansion.chunks():
        gram += chunk.T @ chunk
        target += y[rows] @ chunk / len(y)
        means += chunk.sum(axis=0) / len(y)
    gram = gram / len(y) - np.outer(means, means)
    weights = linalg.solve(gram + L2_REG * np.eye(size), target, assume_a="pos")
    return _objective(y.var() - 2 * weights @ target + weights @ gram @ weights, weights)


def bayes(problem: ModelProblem, **options: Any) -> str:
    model = train(problem, model_type="naive_bayes", **options)
    variances = [row.weight for row in model.weights() if row.category == "variance"]
    return f"mean log variance {np.log(variances).mean():.6f}"


def bayes_by_export(problem: ModelProblem) -> str:
    flat = exported(problem)
    gaussian = GaussianNB().fit(flat.numbers, flat.y)
    CategoricalNB().fit(np.column_stack(list(flat.codes.values())), flat.y)
    variances = np.square([flat.scales[name][1] for name in problem.numbers[:-1]])
    return f"mean log variance {np.log(gaussian.var_ * variances).mean():.6f}"


def groups(problem: ModelProblem, **options: Any) -> str:
    fixed = {"l2_reg": L2_REG, "eval_fraction": 0, "group_by": GROUP}
    model = train(problem, model_type="linear_reg", **fixed | options)
    return f"RMSE {model.metrics['rmse']:.6f} over {model.record.counts['groups']} groups"


def groups_by_export(problem: ModelProblem) -> str:
    flat = exported(problem)
    y, x, codes = flat.y, flat.numbers, flat.codes
    group = codes.pop(GROUP)
    members = np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum()[:-1])
    units, error = {name: np.eye(own.max() + 1) for name, own in codes.items()}, 0.0
    for rows in members:
        ones = [units[name][own[rows]] for name, own in codes.items()]
        h = np.hstack([StandardScaler(copy=False).fit_transform(x[rows]), *ones])
        ridge = Ridge(len(rows) * L2_REG, solver="cholesky").fit(h, y[rows])
        error += np.sum((h @ ridge.coef_ + ridge.intercept_ - y[rows]) ** 2)
    return f"RMSE {np.sqrt(error / len(y)):.6f} over {len(members)} groups"


polynomial_in_database = partial(polynomial, execution="database")
bayes_in_database = partial(bayes, execution="database")
groups_in_database = partial(groups, execution="database")
groups_with_defaults = partial(groups, l2_reg=None, eval_fraction=None)

ROUTES = (
    *("polynomial", "polynomial_in_database", "polynomial_with_defaults", "ridge_in_database"),
    *("polynomial_by_export", "polynomial_in_chunks"),
    *("bayes", "bayes_in_database", "bayes_by_export"),
    *("groups", "groups_in_database", "groups_with_defaults", "groups_by_export"),
)
_MODULES = ("database", "models.bayes", "models.linear.stacked", "models.polynomial")
_IMPORTS = tuple(f"joinfit.engine.{name}" for name in _MODULES)


def _for_route(route: str, workload: Workload) -> Workload:
    """Naive Bayes and groups have tasks on Retailer: whether stock is high, and each store's."""
    label, query = workload.label, workload.query
    if route.startswith("bayes"):
        return replace(workload, query=query.replace(label, f"({label} > 200)::int AS {label}", 1))
    if route.startswith("groups"):
        columns = ", ".join(
            [label, GROUP, "prize, maxtemp, mintemp, meanwind", *workload.categorical]
        )
        joined = "inventory JOIN item USING (ksn) JOIN weather USING (locn, dateid)"
        categorical = (GROUP, *workload.categorical)
        return replace(workload, query=f"SELECT {columns} FROM {joined}", categorical=categorical)
    return workload


def main() -> None:
    own = parser(__doc__, ROUTES, ROUTES[:4], "retailer_1m")
    own.add_argument("--where", help="a condition that leaves fewer rows, for a peer's sake")
    arguments = own.parse_args()
    workload = WORKLOADS[arguments.workload]
    on_retailer = any(route.startswith(("bayes", "groups")) for route in arguments.routes)
    if on_retailer and not workload.dataset.startswith("retailer"):
        own.error("the routes for naive Bayes and groups need a retailer workload")
    with loaded(arguments.dsn, workload) as dsn:
        for route in arguments.routes:
            task = _for_route(route, workload)
            if arguments.where:
                task = replace(task, query=f"{task.query} WHERE {arguments.where}")
            time_route("polynomial", route, warmed(dsn, task), arguments.budget, _IMPORTS)


if __name__ == "__main__":
    main()

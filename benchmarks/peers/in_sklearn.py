"""Export the join, and fit it with scikit-learn."""

import time
from collections.abc import Callable

import numpy as np
from scipy import sparse, special
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.datasets.workloads import L2_REG
from benchmarks.harness import Figures
from benchmarks.peers.flat import exported, matrix
from benchmarks.peers.problem import Problem, from_standardised


def ridge(problem: Problem) -> Figures:
    keys, x, y, scales = matrix(problem)
    solver = {"solver": "sparse_cg", "tol": 1e-8} if sparse.issparse(x) else {"solver": "cholesky"}
    model = Ridge(len(y) * L2_REG, copy_X=False, **solver).fit(x, y)
    return from_standardised(keys, model.coef_, model.intercept_, scales)


def lasso(problem: Problem, l1_reg: float) -> Figures:
    keys, x, y, scales = matrix(problem)
    if sparse.issparse(x):
        x = x.tocsc()
        x.indices, x.indptr = sparse.safely_cast_index_arrays(x, np.int32)
    dense = not sparse.issparse(x)
    model = Lasso(l1_reg, precompute=dense, copy_X=False, tol=1e-8, max_iter=100_000).fit(x, y)
    return from_standardised(keys, model.coef_, model.intercept_, scales)


def pca(problem: Problem, components: int) -> Figures:
    x = matrix(problem)[1]
    solver = "arpack" if sparse.issparse(x) else "covariance_eigh"
    model = PCA(components, svd_solver=solver, copy=False).fit(x)
    return {"answer": model.explained_variance_ratio_.tolist()}


def kmeans(problem: Problem, clusters: int) -> Figures:
    """Run Lloyd's algorithm from one k-means++ start, as scikit-learn does by default."""
    start = time.perf_counter()
    x = matrix(problem, "C")[1]
    export_seconds = round(time.perf_counter() - start, 1)
    model = KMeans(clusters, random_state=0, copy_x=False).fit(x)
    return {"Inertia": model.inertia_, "Steps": model.n_iter_, "Export seconds": export_seconds}


def glm(problem: Problem, model_type: str, solver: str, tol: float) -> Callable[[], Figures]:
    """Fit a linear model by its loss. Its objective is worked out after the clock has stopped."""
    start = time.perf_counter()
    _, x, y, _ = matrix(problem, "C")
    export_seconds, strength = round(time.perf_counter() - start, 1), 1 / (L2_REG * len(y))
    if model_type == "logistic_reg":
        model = LogisticRegression(C=strength, solver=solver)
    elif model_type == "poisson_reg":
        model = PoissonRegressor(alpha=L2_REG, solver=solver)
    else:
        # It has one solver, which penalises the intercept too, unless that is scaled up.
        model = LinearSVC(C=strength, loss="hinge", intercept_scaling=10)
    model.set_params(tol=tol, max_iter=100_000).fit(x, y)

    def figures() -> Figures:
        weights = model.coef_.ravel()
        scores = x @ weights + model.intercept_
        if model_type == "poisson_reg":
            losses = special.kl_div(y, np.exp(scores))
        elif model_type == "svm":
            losses = np.maximum(1 - scores * (2 * y - 1), 0)
        else:
            losses = np.logaddexp(0, -scores * (2 * y - 1))
        objective = losses.mean() + L2_REG / 2 * weights @ weights
        steps = int(np.max(model.n_iter_))
        return {"Objective": objective, "Steps": steps, "Export seconds": export_seconds}

    return figures


def naive_bayes(problem: Problem) -> Figures:
    flat = exported(problem)
    gaussian = GaussianNB().fit(flat.numbers, flat.y)
    CategoricalNB().fit(np.column_stack(list(flat.codes.values())), flat.y)
    variances = np.square([flat.scales[name][1] for name in problem.numbers[:-1]])
    return {"Mean log variance": np.log(gaussian.var_ * variances).mean()}


def ridge_by_group(problem: Problem, group_by: str) -> Figures:
    flat = exported(problem)
    groups = flat.codes.pop(group_by)
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    identities = {name: np.eye(codes.max() + 1) for name, codes in flat.codes.items()}
    squared_error = 0.0
    for rows in members:
        one_hot = [identities[name][codes[rows]] for name, codes in flat.codes.items()]
        x = np.hstack([StandardScaler(copy=False).fit_transform(flat.numbers[rows]), *one_hot])
        model = Ridge(len(rows) * L2_REG, solver="cholesky").fit(x, flat.y[rows])
        squared_error += np.sum((x @ model.coef_ + model.intercept_ - flat.y[rows]) ** 2)
    return {"RMSE": np.sqrt(squared_error / len(flat.y)), "Groups": len(members)}

"""The lasso and PCA from a covariance matrix that is summed in DuckDB."""

import numpy as np
from scipy import linalg
from sklearn.linear_model import lasso_path

from benchmarks.harness import Figures
from benchmarks.peers import flat_sums, in_duckdb
from benchmarks.peers.problem import INTERCEPT, Problem, linear_model, weights_of


class Covariance:
    """The covariance of the levels, then the standardised numbers, and last the label."""

    def __init__(self, problem: Problem) -> None:
        levels, numbers, means, moments = flat_sums.moments_of(problem, in_duckdb.sums(problem))
        matrix = moments - np.outer(means, means)
        self.keys = [*levels, *((name, None) for name in numbers[:-1])]
        self.units = np.ones(len(means))
        self.units[len(levels) : -1] = np.sqrt(matrix.diagonal()[len(levels) : -1])
        self.matrix, self.means = matrix / np.outer(self.units, self.units), means

    def lasso_objective(self, model: Figures, l1_reg: float) -> float:
        """Return half the mean squared error, plus the penalty on the standardised weights."""
        by_key = weights_of(model)
        weights = np.array([*(by_key[key] for key in self.keys), -1])
        scaled, bias = weights * self.units, by_key[INTERCEPT] + weights @ self.means
        return (scaled @ self.matrix @ scaled + bias**2) / 2 + l1_reg * abs(scaled[:-1]).sum()


def lasso(problem: Problem, l1_reg: float) -> Figures:
    """Give scikit-learn the Gram matrix, and placeholders for the rows."""
    covariance = Covariance(problem)
    matrix, means = covariance.matrix, covariance.means
    gram, target = matrix[:-1, :-1].copy(), matrix[-1, :-1].copy()
    x, y = np.zeros((1, len(gram)), order="F"), np.sqrt(matrix[-1, -1:])
    settings = {"check_input": False, "tol": 1e-8, "max_iter": 100_000}
    path = lasso_path(x, y, alphas=[l1_reg], precompute=gram, Xy=target, **settings)[1]
    weights = path[:, 0] / covariance.units[:-1]
    rows = [(*key, weight) for key, weight in zip(covariance.keys, weights.tolist(), strict=True)]
    return linear_model([(*INTERCEPT, means[-1] - weights @ means[:-1]), *rows], {})


def pca(problem: Problem, components: int) -> Figures:
    matrix = Covariance(problem).matrix[:-1, :-1]
    leading = (len(matrix) - components, len(matrix) - 1)
    variances = linalg.eigvalsh(matrix, subset_by_index=leading)[::-1]
    return {"answer": (variances / matrix.trace()).tolist()}

"""Polynomial regression of degree 2 on the exported join, with scikit-learn's expansion."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

from benchmarks.datasets.workloads import L2_REG
from benchmarks.harness import Figures
from benchmarks.peers.flat import exported
from benchmarks.peers.problem import Problem

_CHUNK_ROWS = 10_000
_DENSE_COLUMNS = 5000  # past this, a sparse matrix and conjugate gradients are the faster way


class _Expansion:
    """PolynomialFeatures, without a level's square and the pairs of levels that no row has."""

    def __init__(self, problem: Problem) -> None:
        flat = exported(problem)
        self.y, x = flat.y, flat.numbers
        rows = np.arange(len(x) + 1)
        ones = [sparse.csr_array((np.ones(len(x)), codes, rows)) for codes in flat.codes.values()]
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


def whole(problem: Problem) -> Figures:
    """Expand all the rows at once, and fit scikit-learn's Ridge."""
    expansion = _Expansion(problem)
    x, y = expansion.whole(), expansion.y
    solver = "sparse_cg" if sparse.issparse(x) else "cholesky"
    ridge = Ridge(len(y) * L2_REG, solver=solver, tol=1e-8, copy_X=False).fit(x, y)
    residuals = x @ ridge.coef_ - y  # a dense x has been centred in place
    return {"RMSE": residuals.std()}


def in_chunks(problem: Problem) -> Figures:
    """Add up the normal equations a chunk at a time, for an expansion that outgrows memory."""
    expansion = _Expansion(problem)
    y, size = expansion.y - expansion.y.mean(), len(expansion.kept)
    gram, target, means = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    for rows, chunk in expansion.chunks():
        gram += chunk.T @ chunk
        target += y[rows] @ chunk / len(y)
        means += chunk.sum(axis=0) / len(y)
    gram = gram / len(y) - np.outer(means, means)
    weights = linalg.solve(gram + L2_REG * np.eye(size), target, assume_a="pos")
    return {"RMSE": np.sqrt(y.var() - 2 * weights @ target + weights @ gram @ weights)}

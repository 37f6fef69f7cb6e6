"""Export the join, and fit it with scikit-learn."""

from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.linear_model import Ridge

from benchmarks.tables.problem import Answer, Key, Problem, answer_in_own_units, level_text
from benchmarks.tables.routes.arrow import connect, encoded, read_arrow, selection
from benchmarks.tables.workloads import L2_REG

_DENSE_COLUMNS = 150  # past this, a sparse matrix and conjugate gradients are the faster way


def fit(problem: Problem) -> Answer:
    keys, x, y, scales = matrix(problem)
    solver = {"solver": "sparse_cg", "tol": 1e-8} if sparse.issparse(x) else {"solver": "cholesky"}
    ridge = Ridge(len(y) * L2_REG, copy_X=False, **solver).fit(x, y)
    return answer_in_own_units(keys, ridge.coef_, ridge.intercept_, scales)


def matrix(problem: Problem) -> tuple[list[Key], Any, Any, dict[str, tuple[float, float]]]:
    """The features' keys and matrix, standardised and one-hot; the label; and the scales."""
    with connect(problem.dsn) as connection:
        table = read_arrow(connection, selection(problem.types, problem.rows))
    count, (*numbers, label) = len(table), problem.numbers
    y = table[label].to_numpy().astype(float)
    scales = {label: (y.mean(), y.std())}

    # The matrix is filled in place, which takes less time and memory than a ColumnTransformer.
    keys: list[Key] = [(name, None) for name in numbers]
    ones = []
    for name in problem.categoricals:
        codes, levels = encoded(table[name])
        ones.append(len(keys) + codes)
        keys += [(name, level_text(level)) for level in levels]
    dense = len(keys) <= _DENSE_COLUMNS
    x = np.zeros((count, len(keys) if dense else len(numbers)), order="F")
    for column, name in zip(x.T, numbers, strict=False):
        column[:] = table[name].to_numpy()
        if table[name].null_count:
            column[np.isnan(column)] = np.nanmean(column)
        mean = column.mean()
        column -= mean
        scales[name] = (mean, np.sqrt(column @ column / count))
        column /= scales[name][1]
    del table
    pa.default_memory_pool().release_unused()

    if dense:
        for positions in ones:
            x[np.arange(count), positions] = 1
        return keys, x, y, scales
    values = np.ones((count, len(numbers) + len(ones)))
    values[:, : len(numbers)] = x
    places = np.column_stack([*(np.full(count, i, np.int32) for i in range(len(numbers))), *ones])
    starts = np.arange(count + 1) * values.shape[1]
    return keys, sparse.csr_array((values.ravel(), places.ravel(), starts)), y, scales

"""Export the join, and fit it with scikit-learn."""

from scipy import sparse
from sklearn.linear_model import Ridge

from benchmarks.tables.problem import Answer, Problem, answer_in_own_units
from benchmarks.tables.routes.flat import matrix
from benchmarks.tables.workloads import L2_REG


def fit(problem: Problem) -> Answer:
    keys, x, y, scales = matrix(problem)
    solver = {"solver": "sparse_cg", "tol": 1e-8} if sparse.issparse(x) else {"solver": "cholesky"}
    ridge = Ridge(len(y) * L2_REG, copy_X=False, **solver).fit(x, y)
    return answer_in_own_units(keys, ridge.coef_, ridge.intercept_, scales)

"""Ridge from one SUM per covariance entry over the flat join, whichever engine does the sums.

One pass is enough. Grouping by all the categoricals at once gives every entry that involves one,
and grouping by `x IS NULL` as well lets the mean stand in for a NULL afterwards.
"""

from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa
from scipy import linalg, sparse

from benchmarks.datasets.workloads import L2_REG
from benchmarks.datasets.writing import Array
from benchmarks.harness import Figures
from benchmarks.peers.arrow import encoded
from benchmarks.peers.problem import Key, Problem, from_standardised, level_text


def query(problem: Problem) -> str:
    nullable = problem.workload.nullable
    values = [
        f"coalesce({name}::float8, 0)" if name in nullable else f"{name}::float8"
        for name in problem.numbers
    ]
    products = [f"{a} * {b}" for a, b in combinations_with_replacement(values, 2)]
    groups = [*(f"{name} IS NULL" for name in nullable), *problem.categoricals]
    columns = [*groups, "count(*)", *(f"sum({term})" for term in values + products)]
    grouping = f" GROUP BY {', '.join(groups)}" if groups else ""
    return f"SELECT {', '.join(columns)} {problem.rows}{grouping}"


def solve(problem: Problem, result: pa.Table) -> Figures:
    """Fit ridge from the result of `query`."""
    return ridge(*moments_of(problem, result))


def moments_of(problem: Problem, result: pa.Table) -> tuple[list[Key], list[str], Array, Array]:
    """Return the levels, the numbers, and the first and second moments of both, in that order."""
    numbers, width = problem.numbers, len(problem.numbers)
    columns = iter(result.columns)
    missing = {name: next(columns).to_numpy() for name in problem.workload.nullable}
    keys: list[Key] = []
    blocks = [sparse.csr_array((len(result), 0))]
    for name in problem.categoricals:
        codes, levels = encoded(next(columns))
        keys += [(name, level_text(level)) for level in levels]
        blocks.append(sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))))
    counts = next(columns).to_numpy()[:, None]
    sums = np.column_stack([next(columns).to_numpy() for _ in numbers])
    squares = np.zeros((width, width))
    squares[np.triu_indices(width)] = [column.to_numpy().sum() for column in columns]
    squares += np.triu(squares, 1).T

    filled = np.zeros_like(sums)  # what stands in for a NULL, in each group
    for name, groups in missing.items():
        i = numbers.index(name)
        filled[groups, i] = sums[:, i].sum() / counts[~groups].sum()
    squares += filled.T @ sums + sums.T @ filled + filled.T @ (counts * filled)
    sums += counts * filled

    onehot = sparse.hstack(blocks, "csr")
    pairs, mixed = (onehot.T @ (onehot * counts)).toarray(), onehot.T @ sums
    means = np.concatenate([pairs.diagonal(), sums.sum(axis=0)]) / counts.sum()
    moments = np.block([[pairs, mixed], [mixed.T, squares]]) / counts.sum()
    return keys, numbers, means, moments


def ridge(keys: list[Key], numbers: list[str], means: Array, moments: Array) -> Figures:
    """Fit from the first and second moments of the levels in `keys`, and then of `numbers`."""
    width = len(numbers)
    covariance = moments - np.outer(means, means)
    spreads = np.sqrt(covariance.diagonal()[-width:])
    units = np.concatenate([np.ones(len(keys)), spreads[:-1]])
    system = covariance[:-1, :-1] / np.outer(units, units) + L2_REG * np.eye(len(units))
    weights = linalg.cho_solve(linalg.cho_factor(system), covariance[:-1, -1] / units)

    intercept = means[-1] - means[: len(keys)] @ weights[: len(keys)]
    scales = dict(zip(numbers, zip(means[-width:], spreads, strict=True), strict=True))
    keys = [*keys, *((name, None) for name in numbers[:-1])]
    return from_standardised(keys, weights, intercept, scales)

"""The exported join as arrays, which is what the peers fit."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from scipy import sparse

from benchmarks.peers.arrow import DENSE_COLUMNS, encoded, read_join
from benchmarks.peers.problem import Key, Problem, Scales, level_text

_BLOCK_ROWS = 4096


@dataclass
class Flat:
    y: Any
    numbers: Any  # by column, standardised, and with each NULL filled in by the mean
    scales: Scales  # the mean and spread of each number, and of the label
    codes: dict[str, Any]  # by category
    keys: list[Key]  # of the numbers, and then of each level
    starts: list[int]  # of each category among `keys`


def exported(problem: Problem, room: int = 0) -> Flat:
    """Export the join. With at most `room` keys, `numbers` has a zero column for each level too."""
    table = read_join(problem)
    count, (*names, label) = len(table), problem.numbers
    y = table[label].to_numpy().astype(float)
    keys: list[Key] = [(name, None) for name in names]
    scales, codes, starts = {label: (y.mean(), y.std())}, {}, []
    for name in problem.categoricals:
        codes[name], levels = encoded(table[name])
        starts.append(len(keys))
        keys += [(name, level_text(level)) for level in levels]

    # Filled in place, which takes less time and memory than a ColumnTransformer.
    numbers = np.zeros((count, len(keys) if len(keys) <= room else len(names)), order="F")
    for column, name in zip(numbers.T, names, strict=False):
        column[:] = table[name].to_numpy()
        if table[name].null_count:
            column[np.isnan(column)] = np.nanmean(column)
        mean = column.mean()
        column -= mean
        scales[name] = (mean, np.sqrt(column @ column / count) or 1.0)
        column /= scales[name][1]
    del table
    pa.default_memory_pool().release_unused()
    return Flat(y, numbers, scales, codes, keys, starts)


def matrix(
    problem: Problem, order: Literal["C", "F"] = "F", dense_columns: int = DENSE_COLUMNS
) -> tuple[list[Key], Any, Any, Scales]:
    """Export the join as keys, a standardised and one-hot matrix, the label, and the scales.

    `order` is that of a dense matrix, so that a solver need not copy it.
    """
    flat = exported(problem, dense_columns if order == "F" else 0)
    count, numbers = len(flat.y), len(problem.numbers) - 1
    ones = (start + own for start, own in zip(flat.starts, flat.codes.values(), strict=True))
    if len(flat.keys) <= dense_columns:
        x = flat.numbers if order == "F" else _by_row(flat.numbers, len(flat.keys))
        for positions in ones:
            x[np.arange(count), positions] = 1
        return flat.keys, x, flat.y, flat.scales
    values = _by_row(flat.numbers, numbers + len(flat.codes))
    values[:, numbers:] = 1
    places = np.empty(values.shape, np.int32)
    places[:, :numbers] = np.arange(numbers)
    for column, positions in enumerate(ones, numbers):
        places[:, column] = positions
    starts = np.arange(count + 1, dtype=np.int32) * values.shape[1]
    return (
        flat.keys,
        sparse.csr_array((values.ravel(), places.ravel(), starts)),
        flat.y,
        flat.scales,
    )


def _by_row(numbers: Any, width: int) -> Any:
    """Copy the numbers to the left of a row-major matrix of zeros, in blocks that fit the cache."""
    x = np.zeros((len(numbers), width))
    for start in range(0, len(x), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        x[rows, : numbers.shape[1]] = numbers[rows]
    return x


def inertia(problem: Problem, table: pa.Table, clusters: Any) -> float:
    """Sum the squared distances from the rows of `matrix` to the means of their clusters.

    For one column x, with sum s_k over the n_k rows of cluster k, that is Σ x² − Σ_k s_k² / n_k.
    So the matrix is never built. Σ x² is the number of rows for a standardised number, and for
    the one-hot columns of a category together.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    sizes, total = np.bincount(clusters), 0.0
    for name in problem.numbers[:-1]:
        values = table[name].to_numpy().astype(float)
        values = np.nan_to_num(values - np.nanmean(values))
        if spread := values.std():
            total += len(table) - np.sum(np.bincount(clusters, values / spread) ** 2 / sizes)
    for name in problem.categoricals:
        codes, levels = encoded(table[name])
        counts = np.bincount(codes * len(sizes) + clusters, minlength=len(levels) * len(sizes))
        total += len(table) - np.sum(counts.reshape(len(levels), -1) ** 2 / sizes)
    return float(total)

"""The exported join as arrays, which is what the peers fit."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from scipy import sparse

from benchmarks.tables.problem import Key, Problem, level_text
from benchmarks.tables.routes.arrow import connect, encoded, read_arrow, selection

DENSE_COLUMNS = 150  # past this, a sparse matrix is the faster way

_BLOCK_ROWS = 4096


@dataclass
class Flat:
    y: Any
    numbers: Any  # by column, standardised, and with each NULL filled in by the mean
    scales: dict[str, tuple[float, float]]  # the mean and spread of each number, and of the label
    codes: dict[str, Any]  # by category
    keys: list[Key]  # of the numbers, and then of each level
    starts: list[int]  # of each category among `keys`


def exported(problem: Problem, room: int = 0) -> Flat:
    """If there are at most `room` keys, `numbers` has a column of zeros for each level too."""
    with connect(problem.dsn) as connection:
        table = read_arrow(connection, selection(problem.types, problem.rows))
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
) -> tuple[list[Key], Any, Any, dict[str, tuple[float, float]]]:
    """The features' keys and matrix, standardised and one-hot; the label; and the scales.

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
    """With zeros after them. A block at a time stays in the cache."""
    x = np.zeros((len(numbers), width))
    for start in range(0, len(x), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        x[rows, : numbers.shape[1]] = numbers[rows]
    return x

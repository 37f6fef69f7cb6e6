"""Ridge by peers that leave the work to PostgreSQL, with its parallel workers and JIT."""

import numpy as np
import psycopg
from psycopg import sql

from benchmarks.datasets.workloads import L2_REG
from benchmarks.harness import Figures
from benchmarks.peers import flat_sums
from benchmarks.peers.arrow import connect, read_arrow
from benchmarks.peers.problem import Key, Problem, from_standardised


def fit(problem: Problem, settings: str = "") -> Figures:
    """Take one SUM per covariance entry, in one pass over the flat join."""
    with connect(problem.dsn, settings) as connection:
        return flat_sums.solve(problem, read_arrow(connection, flat_sums.query(problem)))


def fit_with_madlib(problem: Problem) -> Figures:
    """Use MADlib's least squares aggregate, after a pass that finds the levels and the scales.

    It has no penalty, so one added row for each weight turns it into ridge.
    """
    *numbers, label = problem.numbers
    summaries = [
        "count(*)",
        *(f"avg({name}::float8)" for name in problem.numbers),
        *(f"sqrt(var_pop({name}::float8) * count({name}) / count(*))" for name in problem.numbers),
    ]
    with psycopg.connect(problem.dsn) as connection:
        connection.execute("SET work_mem = '256MB'")
        found = [f"array_agg(DISTINCT {name}::text)" for name in problem.categoricals]
        [(count, *row)] = connection.execute(
            f"SELECT {', '.join(summaries + found)} {problem.rows}"
        )
        width = len(problem.numbers)
        scales = {name: (row[i], row[width + i]) for i, name in enumerate(problem.numbers)}
        keys: list[Key] = [(name, None) for name in numbers]
        terms = [f"coalesce(({n} - ({scales[n][0]})::float8) / {scales[n][1]}, 0)" for n in numbers]
        for name, levels in zip(problem.categoricals, row[2 * width :], strict=True):
            keys += [(name, level) for level in levels]
            terms += [
                f"({name} IS NOT DISTINCT FROM {sql.quote(level)})::int::float8" for level in levels
            ]
        root = (count * L2_REG) ** 0.5
        penalty = f"""SELECT 0, array_agg((i = j)::int * {root}::float8 ORDER BY j)
            FROM generate_series(1, {len(keys)}) i, generate_series(0, {len(keys)}) j GROUP BY i"""
        [(weights,)] = connection.execute(
            f"""SELECT (madlib.linregr(y, x)).coef FROM (
                SELECT {label}::float8, ARRAY[1::float8, {", ".join(terms)}] {problem.rows}
                UNION ALL {penalty}) AS augmented (y, x)"""
        )
    return from_standardised(keys, np.array(weights[1:]), weights[0], scales)

"""Housing's covariance, factorised by hand in NumPy: a quick reference for its 400M-row join."""

import numpy as np

from benchmarks.datasets.housing import POSTCODES
from benchmarks.harness import Figures
from benchmarks.peers.arrow import connect, read_arrow
from benchmarks.peers.flat_sums import ridge
from benchmarks.peers.problem import Problem


def fit(problem: Problem) -> Figures:
    with connect(problem.dsn) as connection:
        tables = [read_arrow(connection, f"TABLE {name}") for name in problem.workload.tables]
    keys = [table["postcode"].to_numpy() - 1 for table in tables]
    counts = [np.bincount(key, minlength=POSTCODES) for key in keys]
    joined = np.prod(counts, axis=0)
    shares = joined / joined.sum()

    # Within a postcode the tables are independent, so two tables meet only in their means.
    numbers = problem.numbers
    local_means = np.empty((POSTCODES, len(numbers)))
    own_moments = []
    for table, key, count in zip(tables, keys, counts, strict=True):
        places = [i for i, name in enumerate(numbers) if name in table.column_names]
        values = np.array([table[numbers[i]].to_numpy() for i in places], float)
        local_means[:, places] = np.transpose([np.bincount(key, row) / count for row in values])
        own_moments.append((places, values * (shares / count)[key] @ values.T))
    moments = local_means.T * shares @ local_means
    for places, block in own_moments:
        moments[np.ix_(places, places)] = block
    return ridge([], numbers, shares @ local_means, moments)

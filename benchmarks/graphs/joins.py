"""Products in the same basket: a million rows, in baskets of ever more of them."""

import numpy as np

from benchmarks.graphs.datasets import copy_pairs, missing
from benchmarks.graphs.measure import train_apart

_ROWS, _PRODUCTS = 1_000_000, 20_000
_PAIRS = "SELECT a.product, b.product, 1 AS n FROM {0} a JOIN {0} b USING (basket)"
_RUNS = {  # a basket's rows, and what ends the query
    "listed": (10, "OFFSET 0"),
    "10": (10, ""),
    "1000": (1_000, ""),
    "100000": (100_000, ""),
}


def joins(dsn, arguments):
    for name in arguments.only or _RUNS:
        size, tail = _RUNS[name]
        if missing(dsn, [table := f"baskets_of_{size}"]):
            products = _PRODUCTS * np.random.default_rng(0).random(_ROWS) ** 2
            rows = np.column_stack([np.arange(_ROWS) // size, products.astype(int)])
            copy_pairs(dsn, table, "basket int, product int", rows)
        query = f"{_PAIRS.format(table)} WHERE a.product <> b.product {tail}"
        counts, _, took = train_apart(dsn, query, name=table, replace=True, weight="n")
        yield f"{name}: {counts['rows']:.2g} pairs, trained and stored in {took}"

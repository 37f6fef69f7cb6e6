"""Rows a second from `db.sample`, on a star join and on a join of 10¹² rows."""

import argparse
import time
from collections.abc import Iterable
from itertools import islice

import joinfit
from benchmarks.tables.datasets import dataset_dsn, ensure_loaded, housing, retailer
from benchmarks.tables.server import benchmark_server

_BATCHES, _BATCH_ROWS = 5000, 1024


def rate(batches: Iterable[object]) -> str:
    start = time.perf_counter()
    for _ in islice(batches, _BATCHES):
        pass
    return f"{_BATCHES * _BATCH_ROWS / (time.perf_counter() - start) / 1e6:.1f}M rows/s"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampling", description=__doc__)
    parser.add_argument("--dsn", help="a database in which to create schemas named bench_*")
    cases = [
        ("retailer", retailer.QUERY, "inventoryunits", retailer.CATEGORICAL),
        ("housing", housing.QUERY, "price", ()),
        ("housing_trillion", housing.QUERY, "price", ()),
    ]
    with benchmark_server(parser.parse_args().dsn) as server:
        for dataset, query, label, categorical in cases:
            ensure_loaded(server, dataset)
            with joinfit.connect(dataset_dsn(server, dataset)) as db:
                db.sample("SELECT 1")  # imports
                start = time.perf_counter()
                sample = db.sample(query, label=label, categorical=categorical)
                read = time.perf_counter() - start
            print(
                f"{dataset:17} {sample.rows:9.3g} rows, read in {read:.1f} s:"
                f" columns {rate(sample)}, encoded {rate(sample.encoded())}"
            )


if __name__ == "__main__":
    main()

"""Round trips and seconds over a slow link, beside those of exporting the join."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import psycopg

import joinfit
from benchmarks.link import link_to
from benchmarks.tables.datasets import dataset_dsn, ensure_loaded
from benchmarks.tables.server import benchmark_server
from benchmarks.tables.workloads import WORKLOADS

NAME = "round trips"


def operations(query: str, **options: Any) -> dict[str, Callable[[str], object]]:
    """Each takes a DSN, and connects. They are to be run in this order."""
    options = {"model_type": "linear_reg"} | options

    def export(dsn: str) -> None:
        with (
            psycopg.connect(dsn, autocommit=True) as connection,
            connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT binary)".encode()) as copy,
        ):
            for _ in copy:
                pass

    def connected(work: Callable[[Any], object]) -> Callable[[str], object]:
        def run(dsn: str) -> object:
            with joinfit.connect(dsn) as db:
                return work(db)

        return run

    return {
        "export": export,
        "train": connected(lambda db: db.train(None, query, **options)),
        "train and store": connected(lambda db: db.train(NAME, query, replace=True, **options)),
        "explain": connected(lambda db: db.explain(query, **options)),
        "load": connected(lambda db: db.model(NAME)),
        "load and predict": connected(lambda db: db.model(NAME).predict(query)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["tiny", "flights", "retailer_1m"])
    parser.add_argument("--dsn", help="a server to use, in place of the embedded one")
    parser.add_argument("--delay", type=float, default=20, help="milliseconds, there and back")
    arguments = parser.parse_args()
    with benchmark_server(arguments.dsn) as server:
        for name in arguments.workloads:
            workload = WORKLOADS[name]
            ensure_loaded(server, workload.dataset)
            dsn = dataset_dsn(server, workload.dataset)
            runs = operations(
                workload.query, label=workload.label, categorical=workload.categorical
            )
            runs["train and store"](dsn)  # imports and the registry's first use are not timed
            for operation, run in runs.items():
                with link_to(dsn, arguments.delay / 1000) as link:
                    started = time.perf_counter()
                    run(link.dsn)
                    seconds = time.perf_counter() - started
                print(
                    f"{name:<14}{operation:<18}{link.round_trips:>3} round trips {seconds:7.2f} s"
                )
            with joinfit.connect(dsn) as db:
                db.drop(NAME)


if __name__ == "__main__":
    main()

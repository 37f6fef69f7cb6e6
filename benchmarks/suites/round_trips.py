"""Round trips and seconds over a slow link, beside those of exporting the join."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import psycopg

import joinfit
from benchmarks.datasets import ensure_loaded
from benchmarks.datasets.workloads import WORKLOADS, Workload
from benchmarks.harness import Case, Clock, Route, Suite
from benchmarks.link import link_to

NAME = "round trips"


def operations(query: str, **options: Any) -> dict[str, Callable[[str], object]]:
    """Return functions that each connect to a DSN. "train and store" must come before a load."""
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


def _operations_on(workload: Workload) -> dict[str, Callable[[str], object]]:
    return operations(workload.query, label=workload.label, categorical=workload.categorical)


def _time(workload: Workload, name: str, direct: str, delayed: str, clock: Clock) -> None:
    runs = _operations_on(workload)
    runs["train and store"](direct)  # imports and the registry's first use are not timed
    with clock:
        runs[name](delayed)


def cases(name: str, options: Namespace) -> Iterator[Case]:
    workload = WORKLOADS[name]
    dsn = ensure_loaded(options.dsn, workload.dataset)
    with link_to(dsn, options.delay / 1000) as link:
        routes = {
            key: Route(partial(_time, workload, key, dsn, link.dsn), runs=1)
            for key in _operations_on(workload)
        }
        yield Case(name, routes, links=[link])
    with joinfit.connect(dsn) as db:
        db.drop(NAME, if_exists=True)


SUITE = Suite(
    cases,
    list(WORKLOADS),
    ["tiny", "flights", "retailer_1m"],
    {"--delay": {"type": float, "default": 20, "help": "milliseconds, there and back"}},
    allows_beside=False,
)

"""Rows a second from `db.sample`, on a star join and on joins of up to 10¹² rows."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import joinfit
from benchmarks.datasets import ensure_loaded
from benchmarks.datasets.workloads import WORKLOADS, Workload
from benchmarks.harness import Case, Clock, Figures, Route, Suite

_BATCHES, _BATCH_ROWS = 5000, 1024
_WORKLOADS = WORKLOADS | {
    "housing_trillion": replace(WORKLOADS["housing"], dataset="housing_trillion")
}


def _sample(dsn: str, workload: Workload, clock: Clock) -> Any:
    with joinfit.connect(dsn) as db:
        db.sample("SELECT 1")  # imports
        with clock:
            return db.sample(workload.query, label=workload.label, categorical=workload.categorical)


def _read(dsn: str, workload: Workload, clock: Clock) -> Figures:
    return {"Joined rows": _sample(dsn, workload, clock).rows}


def _draw(dsn: str, workload: Workload, clock: Clock, encoded: bool) -> Figures:
    sample = _sample(dsn, workload, Clock())
    batches = sample.encoded() if encoded else sample
    with clock:
        for _ in islice(batches, _BATCHES):
            pass
    return {"Million rows a second": round(_BATCHES * _BATCH_ROWS / clock.seconds / 1e6, 1)}


def cases(name: str, options: Namespace) -> Iterator[Case]:
    workload = _WORKLOADS[name]
    dsn = ensure_loaded(options.dsn, workload.dataset)
    routes = {
        "read": Route(partial(_read, dsn, workload), runs=1),
        "columns": Route(partial(_draw, dsn, workload, encoded=False), runs=1),
        "encoded": Route(partial(_draw, dsn, workload, encoded=True), runs=1),
    }
    yield Case(name, routes)


SUITE = Suite(cases, list(_WORKLOADS), ["retailer", "housing", "housing_trillion"])

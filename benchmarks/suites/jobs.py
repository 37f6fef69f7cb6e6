"""How long a job takes on an idle worker, and how soon a cancelled one stops."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import psutil
import psycopg

from benchmarks.datasets import lasting_connection
from benchmarks.harness import Case, Clock, Route, Suite, programs
from joinfit.sql.embedded import temporary_server

_TABLES = """
CREATE TABLE d AS SELECT k, random() AS z, 'g' || k % 5 AS g FROM generate_series(0, 99) k;
CREATE TABLE f AS SELECT i % 100 AS k, random() AS x, random() AS y
FROM generate_series(1, 10000) i;
ANALYZE
"""
_JOIN = "SELECT y, x, z, g FROM f JOIN d USING (k)"
_EDGES = "SELECT k AS a, (k * 7 + 1) % 100 AS b FROM d"
_SMALL = {
    "linear_reg": ("linear_reg", "label = 'y'", _JOIN),
    "logistic_reg": ("logistic_reg", "label = 'g'", _JOIN),
    "boosted_trees": ("boosted_trees", "label = 'y', trees = 20", _JOIN),
    "node_embedding": ("node_embedding", "dim = 16", _EDGES),
}
_ENDLESS = {
    "in_server": ("linear_reg", "label = 'y'", f"{_JOIN} CROSS JOIN pg_sleep(600)"),
    "in_solver": ("node_embedding", "steps = 1000000000", _EDGES),
}
_BACKENDS = "SELECT FROM pg_stat_activity WHERE application_name LIKE 'joinfit job%'"


def _submit(dsn: str, model_type: str, options: str, query: str) -> int:
    text = f"CREATE OR REPLACE MODEL m OPTIONS (model_type = '{model_type}', {options}) AS {query}"
    [(job,)] = lasting_connection(dsn).execute("SELECT joinfit.submit(%s)", [text])
    return job


def _wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.005)


def _train(dsn: str, statement: tuple[str, str, str], clock: Clock) -> None:
    def is_done() -> bool:
        query = "SELECT status, error FROM joinfit.job WHERE id = %s"
        [(status, error)] = connection.execute(query, [job])
        if error:
            raise RuntimeError(error)
        return status == "done"

    connection = lasting_connection(dsn)
    time.sleep(0.1)  # for the worker to become idle
    with clock:
        job = _submit(dsn, *statement)
        _wait_until(is_done)


def _cancel(dsn: str, worker: int, statement: tuple[str, str, str], clock: Clock) -> None:
    connection, job = lasting_connection(dsn), _submit(dsn, *statement)
    time.sleep(0.7)  # for the job to get under way
    [process] = psutil.Process(worker).children()  # a spare one will take its place
    with clock:
        connection.execute("SELECT joinfit.cancel(%s)", [job])
        _wait_until(lambda: not (process.is_running() or connection.execute(_BACKENDS).rowcount))


def cases(name: str, options: Namespace) -> Iterator[Case]:
    with temporary_server() as dsn, programs.idle_worker(dsn) as worker:
        with psycopg.connect(dsn) as connection:
            connection.execute(_TABLES)
        if name == "train":
            works = {key: partial(_train, dsn, job) for key, job in _SMALL.items()}
        else:
            works = {key: partial(_cancel, dsn, worker, job) for key, job in _ENDLESS.items()}
        yield Case(name, {key: Route(work, runs=7) for key, work in works.items()})


SUITE = Suite(cases, ["train", "cancel"], needs_server=False, allows_beside=False)

"""Scoring: predict_into beside a hand-written formula, joinfit.predict, and evaluate."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

import joinfit
from benchmarks.tables.datasets import dataset_dsn, ensure_loaded
from benchmarks.tables.server import benchmark_server
from benchmarks.tables.workloads import L2_REG, WORKLOADS
from joinfit.engine.progress import Progress
from joinfit.sql.quoting import identifier, literal

ROWS = 20_000
# Each is a model with about 50 weights, or one of the larger kinds over the same columns.
NUMBERS = ", ".join(f"x{i}" for i in range(49))
MIXED = ", ".join([*(f"x{i}" for i in range(19)), "seen", "a", "b", "c"])
CALLED: dict[str, tuple[str, dict[str, Any]]] = {
    "linear, 49 numbers": (NUMBERS, {"model_type": "linear_reg"}),
    "linear, 20 numbers and 30 levels": (MIXED, {"model_type": "linear_reg"}),
    "linear, 20,000 levels": (f"{MIXED}, id::text AS name", {"model_type": "linear_reg"}),
    "degree 2, 20 numbers and 30 levels": (MIXED, {"model_type": "polynomial_reg"}),
    "100 trees of depth 6": (MIXED, {"model_type": "boosted_trees", "trees": 100, "max_depth": 6}),
}


def seconds(work: Callable[[], object], runs: int = 1) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@contextmanager
def scratch(server: str, kind: str) -> Iterator[None]:
    """A schema or a database called bench_scoring."""
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE {kind} bench_scoring".encode())
        try:
            yield
        finally:
            connection.execute(
                f"DROP {kind} bench_scoring{' CASCADE' * (kind == 'SCHEMA')}".encode()
            )


def by_hand(model: Any) -> str:
    """The formula that a person would write: it has no care for NULL, NaN or cancellation."""
    (_, _, intercept), *weights = model.weights()
    terms, arms = [repr(intercept)], dict[str, list[str]]()
    for feature, level, weight in weights:
        if level is None:
            terms.append(f"{weight!r}::float8 * {identifier(feature)}")
        else:
            arms.setdefault(feature, []).append(f"WHEN {literal(level)} THEN {weight!r}::float8")
    terms += [f"CASE {identifier(name)} {' '.join(own)} ELSE 0 END" for name, own in arms.items()]
    return " + ".join(terms)


def in_bulk(server: str, name: str, runs: int) -> None:
    workload = WORKLOADS[name]
    ensure_loaded(server, workload.dataset)
    dsn, query = dataset_dsn(server, workload.dataset), workload.query
    with (
        scratch(server, "SCHEMA"),
        joinfit.connect(dsn, progress=Progress()) as db,
        psycopg.connect(dsn, autocommit=True) as connection,
    ):
        roles = {"label": workload.label, "categorical": workload.categorical}
        model: Any = db.train(None, query, model_type="linear_reg", l2_reg=L2_REG, **roles)
        table = "bench_scoring.scores"
        written = f"CREATE TABLE {table} AS SELECT {by_hand(model)} AS prediction FROM ({query}) q"
        model.predict_into("bench_scoring.viewed", f"{query} LIMIT 0")
        connection.execute("CREATE VIEW bench_scoring.latest AS TABLE bench_scoring.viewed")
        routes = {
            "CREATE TABLE AS by hand": partial(connection.execute, written.encode()),
            "predict_into": partial(model.predict_into, table, query),
            "predict_into, replacing a table with a view on it": partial(
                model.predict_into, "bench_scoring.viewed", query, "replace"
            ),
            "evaluate": partial(model.evaluate, query),
        }
        times: dict[str, list[float]] = {route: [] for route in routes}
        for _ in range(runs):
            for route, work in routes.items():
                times[route].append(seconds(work))
                connection.execute(f"DROP TABLE IF EXISTS {table}".encode())
        for route, own in times.items():
            print(
                f"{name}, {len(model.weights())} weights: {route}: {statistics.median(own):.2f} s"
            )


def by_row(server: str) -> None:
    dsn = make_conninfo(server, dbname="bench_scoring")
    with (
        scratch(server, "DATABASE"),
        joinfit.connect(dsn, progress=Progress()) as db,
        psycopg.connect(dsn, autocommit=True) as connection,
    ):
        numbers = ", ".join(f"random() AS x{i}" for i in range(49))
        connection.execute(
            f"""SELECT setseed(0); SET max_parallel_workers_per_gather = 0;
            CREATE TABLE item AS SELECT id, {numbers}, now() + id * interval '1 min' AS seen,
                'a' || id % 10 AS a, 'b' || id % 11 AS b, 'c' || id % 8 AS c
            FROM generate_series(1, {ROWS}) id;
            ALTER TABLE item ADD PRIMARY KEY (id); ANALYZE item""".encode()
        )
        for name, (columns, options) in CALLED.items():
            query = f"SELECT x0 * x1 + sin(9 * x2) + x48 AS label, {columns} FROM item"
            model: Any = db.train(name, query, l2_reg=L2_REG, **options)
            rows = f"SELECT {columns} FROM item"
            call = f"SELECT sum(joinfit.predict('{name}', t.*)) FROM ({rows} WHERE id <= %s) t"
            one, many = (partial(connection.execute, call.encode(), (n,)) for n in (1, 2000))
            inline = f"SELECT sum(prediction) FROM ({model.to_sql(rows)}) scores"
            plain = partial(connection.execute, inline.encode())
            print(
                f"{name}: joinfit.predict {seconds(one, 21) * 1000:.2f} ms for one row,"
                f" {2000 / seconds(many, 3):,.0f} rows/s;"
                f" to_sql {ROWS / seconds(plain):,.0f} rows/s"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["retailer", "rows"], help="or `rows`")
    parser.add_argument("--dsn")
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    with benchmark_server(arguments.dsn) as server:
        for name in arguments.workloads:
            if name == "rows":
                by_row(server)
            else:
                in_bulk(server, name, arguments.runs)


if __name__ == "__main__":
    main()

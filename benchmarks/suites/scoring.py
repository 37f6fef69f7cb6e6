"""Scoring. A workload is scored in bulk, and each `rows/` case by a call for every row."""

from argparse import Namespace
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import psycopg
from psycopg import sql

import joinfit
from benchmarks.datasets import ensure_loaded, lasting_connection
from benchmarks.datasets.workloads import L2_REG, WORKLOADS, Workload
from benchmarks.harness import Case, Clock, Figures, Route, Suite

_ROWS = 20_000
_NUMBERS = ", ".join(f"x{i}" for i in range(49))
_MIXED = ", ".join([*(f"x{i}" for i in range(19)), "seen", "a", "b", "c"])
# Each is a model with about 50 weights, or one of the larger kinds over the same columns.
_CALLED: dict[str, tuple[str, dict[str, Any]]] = {
    "rows/49_numbers": (_NUMBERS, {"model_type": "linear_reg"}),
    "rows/30_levels": (_MIXED, {"model_type": "linear_reg"}),
    "rows/20000_levels": (f"{_MIXED}, id::text AS name", {"model_type": "linear_reg"}),
    "rows/degree_2": (_MIXED, {"model_type": "polynomial_reg"}),
    "rows/100_trees": (_MIXED, {"model_type": "boosted_trees", "trees": 100, "max_depth": 6}),
}
_MODEL = "bench_scoring"


@cache
def _ridge(dsn: str, workload: Workload) -> Any:
    roles = {"label": workload.label, "categorical": workload.categorical}
    db = joinfit.connect(dsn)  # it stays open, for the model to score with
    return db.train(None, workload.query, model_type="linear_reg", l2_reg=L2_REG, **roles)


def _formula(model: Any) -> str:
    """Write the formula that a person would: it has no care for NULL, NaN or cancellation."""
    (_, _, intercept), *weights = model.weights()
    terms, branches = [repr(intercept)], dict[str, list[str]]()
    for feature, level, weight in weights:
        column = sql.Identifier(feature).as_string()
        if level is None:
            terms.append(f"{weight!r}::float8 * {column}")
        else:
            branch = f"WHEN {sql.quote(level)} THEN {weight!r}::float8"
            branches.setdefault(column, []).append(branch)
    terms += [f"CASE {column} {' '.join(whens)} ELSE 0 END" for column, whens in branches.items()]
    return " + ".join(terms)


def _by_hand(dsn: str, workload: Workload, clock: Clock) -> None:
    scores = f"SELECT {_formula(_ridge(dsn, workload))} AS prediction FROM ({workload.query}) q"
    connection = lasting_connection(dsn)
    with clock:
        connection.execute(f"CREATE TABLE bench_scores.scores AS {scores}")
    connection.execute("DROP TABLE bench_scores.scores")


def _predict_into(dsn: str, workload: Workload, clock: Clock) -> None:
    model = _ridge(dsn, workload)
    with clock:
        model.predict_into("bench_scores.scores", workload.query)
    lasting_connection(dsn).execute("DROP TABLE bench_scores.scores")


def _replace_under_view(dsn: str, workload: Workload, clock: Clock) -> None:
    model = _ridge(dsn, workload)
    if clock.run == 0:
        model.predict_into("bench_scores.viewed", f"{workload.query} LIMIT 0")
        lasting_connection(dsn).execute(
            "CREATE VIEW bench_scores.latest AS TABLE bench_scores.viewed"
        )
    with clock:
        model.predict_into("bench_scores.viewed", workload.query, "replace")


def _evaluate(dsn: str, workload: Workload, clock: Clock) -> Figures:
    model = _ridge(dsn, workload)
    with clock:
        model.evaluate(workload.query)
    return {"Weights": len(model.weights())}


def _in_bulk(server: str, name: str) -> Iterator[Case]:
    workload = WORKLOADS[name]
    dsn = ensure_loaded(server, workload.dataset)
    works = {
        "by_hand": _by_hand,
        "predict_into": _predict_into,
        "replace_under_view": _replace_under_view,
        "evaluate": _evaluate,
    }
    routes = {key: Route(partial(work, dsn, workload), runs=3) for key, work in works.items()}
    lasting_connection(dsn).execute("CREATE SCHEMA bench_scores")
    try:
        yield Case(name, routes)
    finally:
        lasting_connection(dsn).execute("DROP SCHEMA bench_scores CASCADE")


def _load_items(connection: psycopg.Connection[Any]) -> None:
    numbers = ", ".join(f"random() AS x{i}" for i in range(49))
    connection.execute(
        f"""SELECT setseed(0);
        CREATE TABLE item AS SELECT id, {numbers}, now() + id * interval '1 min' AS seen,
            'a' || id % 10 AS a, 'b' || id % 11 AS b, 'c' || id % 8 AS c
        FROM generate_series(1, {_ROWS}) id;
        ALTER TABLE item ADD PRIMARY KEY (id)"""
    )


def _execute(dsn: str, query: str, parameters: Any, rows: int, clock: Clock) -> Figures:
    connection = lasting_connection(dsn)
    connection.execute("SET max_parallel_workers_per_gather = 0")
    with clock:
        connection.execute(query, parameters)
    return {"Rows a second": round(rows / clock.seconds)} if rows > 1 else {}


def _by_row(server: str, name: str) -> Iterator[Case]:
    dsn, (columns, options) = ensure_loaded(server, "items", _load_items), _CALLED[name]
    query = f"SELECT x0 * x1 + sin(9 * x2) + x48 AS label, {columns} FROM item"
    rows = f"SELECT {columns} FROM item"
    call = f"SELECT sum(joinfit.predict('{_MODEL}', t.*)) FROM ({rows} WHERE id <= %s) t"
    with joinfit.connect(dsn) as db:
        model = db.train(_MODEL, query, l2_reg=L2_REG, replace=True, **options)
        inline = f"SELECT sum(prediction) FROM ({model.to_sql(rows)}) scores"
        routes = {
            "one_row": Route(partial(_execute, dsn, call, [1], 1), runs=21),
            "2000_rows": Route(partial(_execute, dsn, call, [2000], 2000), runs=3),
            "to_sql": Route(partial(_execute, dsn, inline, None, _ROWS), runs=1),
        }
        yield Case(name, routes)
        db.drop(_MODEL)


def cases(name: str, options: Namespace) -> Iterator[Case]:
    return _by_row(options.dsn, name) if name in _CALLED else _in_bulk(options.dsn, name)


SUITE = Suite(cases, [*WORKLOADS, *_CALLED], ["retailer", "rows/*"], allows_beside=False)

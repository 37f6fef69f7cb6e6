"""How far a job's resident memory grows under `memory_limit`, on shapes that stress each type.

Each case runs in a process of its own, after a tiny job of its type has loaded the libraries.
It reads the kernel's high-water mark, so it needs Linux.
"""

import argparse
import re
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import make_conninfo

import joinfit
from benchmarks.tables.server import benchmark_server
from joinfit.errors import LimitError, Timeout

ALLOWED_RATIO = 1.3


def _numbers(count: int, prefix: str = "x") -> str:
    return ", ".join(f"random() AS {prefix}{i}" for i in range(count))


def _table(rows: int, columns: str) -> str:
    return f"SELECT random() AS y, {columns} FROM generate_series(1, {rows}) i"


_TABLES = {
    "long": _table(2_000_000, _numbers(8)),
    "wide": _table(15_000, _numbers(800)),
    "levels": _table(800_000, f"{_numbers(2)}, 'level ' || i % 400000 AS a, (i % 50)::text AS b"),
    "crossed": _table(600_000, ", ".join(f"(random() * 1500)::int::text AS {c}" for c in "abc")),
    "middling": _table(60_000, f"{_numbers(30)}, i % 3000 AS g"),
    "fact": _table(1_000_000, f"{_numbers(1)}, (random() * 499999)::int + 1 AS k"),
    "dimension": f"SELECT i AS k, {_numbers(8, 'z')} FROM generate_series(1, 500000) i",
    "edges": "SELECT (random() * 1e5)::int AS a, (random() * 1e5)::int AS b"
    " FROM generate_series(1, 500000)",
    "dense": "SELECT (random() * 5e3)::int AS a, (random() * 5e3)::int AS b"
    " FROM generate_series(1, 2000000)",
}
_MIDDLING = ", ".join(f"x{i}" for i in range(30))
# The columns other than the label, and where they come from.
_SHAPES = {
    "long": (", ".join(f"x{i}" for i in range(8)), "long"),
    "wide": (", ".join(f"x{i}" for i in range(800)), "wide"),
    "levels": ("x0, x1, a, b", "levels"),
    "crossed": ("a, b, c", "crossed"),
    "dimension": ("x0, " + ", ".join(f"z{i}" for i in range(8)), "fact JOIN dimension USING (k)"),
    "many_to_many": ("a.x0, b.x1, b.x2", "middling a JOIN (SELECT g, x1, x2 FROM middling) b"
                     " ON a.g % 500 = b.g % 500"),
}  # fmt: skip
_NUMBER, _CLASS = "y", "y > 0.5"
_QUICK = {"max_iterations": 3, "l2_reg": 1.0}
_TYPES: dict[str, tuple[str, dict[str, Any]]] = {
    "linear_reg": (_NUMBER, {}),
    "pca": (_NUMBER, {}),
    "naive_bayes": (_CLASS, {}),
    "polynomial_reg": (_NUMBER, {"l2_reg": 1.0}),
    "logistic_reg": (_CLASS, _QUICK),
    "svm": (_CLASS, _QUICK),
    "factorization_machine": (_NUMBER, _QUICK),
    "random_forest": (_NUMBER, {"trees": 2}),
    "boosted_trees": (_CLASS, {"trees": 2}),
    "sample": (_NUMBER, {}),
    "evaluate": (_CLASS, _QUICK),
}


class Case(NamedTuple):
    kind: str  # a model type, "sample" or "evaluate"
    query: str
    options: dict[str, Any]


def cases() -> dict[str, Case]:
    """Every table type on every shape, and then the shapes that stress one type."""
    found = {
        f"{kind}/{shape}": Case(kind, f"SELECT {label} AS y, {columns} FROM {source}", options)
        for shape, (columns, source) in _SHAPES.items()
        for kind, (label, options) in _TYPES.items()
    }
    classes = f"SELECT (y * 299)::int::text AS y, {_MIDDLING} FROM middling"
    for kind in ("naive_bayes", "logistic_reg", "random_forest", "boosted_trees", "evaluate"):
        found[f"{kind}/classes"] = Case(kind, classes, _TYPES[kind][1])
        quick = _TYPES[kind][1]
        few = "(y * 29)::int::text AS y"
        found[f"{kind}/classes_levels"] = Case(
            kind, f"SELECT {few}, left(a, 11) FROM levels", quick
        )
        found[f"{kind}/classes_dimension"] = Case(
            kind, f"SELECT {few}, z0 FROM fact JOIN dimension USING (k)", quick
        )
    middling = f"SELECT y, {_MIDDLING} FROM middling"
    small_edges = "SELECT a % 20000 AS a, b % 20000 AS b FROM edges"
    labels = "SELECT i, i % 200 FROM generate_series(1, 10000) i"
    graph = {"steps": 20, "device": "cpu", "bipartite": False}
    return found | {
        "linear_reg/groups": Case("linear_reg", "TABLE middling", {"group_by": "g"}),
        "linear_reg/lasso": Case("linear_reg", "TABLE crossed", {"l1_reg": 100.0}),
        "linear_reg/unpenalised": Case("linear_reg", "SELECT y, a FROM crossed", {"l2_reg": 0}),
        "polynomial_reg/numbers": Case("polynomial_reg", middling, {}),
        "polynomial_reg/degree": Case(
            "polynomial_reg", "TABLE dimension", {"degree": 4, "label": "k"}
        ),
        "factorization_machine/rank": Case(
            "factorization_machine", "TABLE crossed", _QUICK | {"rank": 64}
        ),
        "random_forest/deep": Case(
            "random_forest", middling, {"trees": 3, "max_depth": 20, "min_leaf_rows": 1}
        ),
        "node_embedding/vertices": Case("node_embedding", "TABLE edges", graph | {"dim": 16}),
        "node_embedding/edges": Case("node_embedding", "TABLE dense", graph | {"dim": 32}),
        "node_embedding/dim": Case("node_embedding", small_edges, graph | {"dim": 256}),
        "node_classifier/labels": Case(
            "node_classifier", small_edges, graph | {"dim": 32, "labels": labels}
        ),
    }


def _run(db: Any, case: Case, query: str, **limits: Any) -> None:
    options = case.options | limits
    if not case.kind.startswith("node_"):
        options.setdefault("id_columns" if case.kind == "pca" else "label", "y")
    if case.kind == "sample":
        for _ in islice(db.sample(query, **options).encoded(), 200):
            pass
    elif case.kind == "evaluate":
        tiny = f"SELECT * FROM ({query}) q LIMIT 2000"
        db.train(None, tiny, model_type="logistic_reg", **options).evaluate(query)
    else:
        db.train(None, query, model_type=case.kind, **options)


def _status(field: str) -> float:
    """A size of this process, in MB."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure(dsn: str, case: Case, megabytes: int, timeout: float) -> str:
    """Run one case in this process, and describe its peak growth."""
    with joinfit.connect(dsn) as db:
        if case.kind.startswith("node_"):
            _run(db, case, "SELECT i, i * i % 101 FROM generate_series(1, 300) i")
        else:
            _run(db, case._replace(options=_TYPES[case.kind][1]), "SELECT * FROM tiny")
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before, start, ending = _status("VmRSS"), time.perf_counter(), ""
        try:
            _run(db, case, case.query, memory_limit=megabytes << 20, timeout=timeout)
        except (LimitError, Timeout) as error:
            ending = f"{type(error).__name__}: {error}"
        growth, seconds = _status("VmHWM") - before, time.perf_counter() - start
    verdict = "OVER" if growth > ALLOWED_RATIO * megabytes else ""
    return f"{growth:6.0f} MB {growth / megabytes:5.2f}x {verdict:4} {seconds:5.1f} s  {ending}"


def _load(server: str) -> str:
    tiny = "SELECT i % 2 AS y, random() AS x, (i % 5)::text AS a FROM generate_series(1, 300) i"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(
            "CREATE SCHEMA IF NOT EXISTS bench_memory; SET search_path = bench_memory"
        )
        for name, query in (_TABLES | {"tiny": tiny}).items():
            if connection.execute("SELECT to_regclass(%s)", [name]).fetchone() == (None,):
                connection.execute(f"CREATE UNLOGGED TABLE {name} AS {query}; ANALYZE {name}")
    return make_conninfo(server, options="-c search_path=bench_memory")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="runs the cases that match it")
    parser.add_argument("--dsn", help="a database in which to create the schema bench_memory")
    parser.add_argument("--limits", nargs="+", type=int, default=[64, 256], metavar="MB")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each case")
    arguments = parser.parse_args()
    processes = get_context("forkserver")
    processes.set_forkserver_preload(["joinfit.engine.database", "scipy.sparse.linalg"])
    with benchmark_server(arguments.dsn) as server:
        dsn = _load(server)
        for megabytes in arguments.limits:
            for name, case in cases().items():
                if re.search(arguments.pattern, name):
                    with ProcessPoolExecutor(1, processes) as pool:
                        found = pool.submit(measure, dsn, case, megabytes, arguments.timeout)
                        line = found.exception() or found.result()
                    print(f"{name:35} {megabytes:4} MB: {line}", flush=True)


if __name__ == "__main__":
    main()

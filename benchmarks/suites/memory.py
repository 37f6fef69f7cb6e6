"""How far a job's resident memory grows under `memory_limit`, on shapes that stress each type.

A case is named TYPE/SHAPE, and a route is a limit in MB. Each runs after a tiny job of its type
has loaded the libraries. It resets the kernel's high-water mark, so it needs Linux.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import psycopg

import joinfit
from benchmarks import ours
from benchmarks.datasets import ensure_loaded
from benchmarks.harness import Case, Clock, Figures, Route, Suite
from joinfit.errors import LimitError, Timeout

ALLOWED_RATIO = 1.3


def _numbers(count: int, prefix: str = "x") -> str:
    return ", ".join(f"random() AS {prefix}{i}" for i in range(count))


def _table(rows: int, columns: str) -> str:
    return f"SELECT random() AS y, {columns} FROM generate_series(1, {rows}) i"


_TABLES = {
    "tiny": "SELECT i % 2 AS y, random() AS x, (i % 5)::text AS a FROM generate_series(1, 300) i",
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


class StressTest(NamedTuple):
    kind: str  # a model type, "sample" or "evaluate"
    query: str
    options: dict[str, Any]


def _stress_tests() -> dict[str, StressTest]:
    """List every table type on every shape, and then the shapes that stress one type."""
    found = {
        f"{kind}/{shape}": StressTest(
            kind, f"SELECT {label} AS y, {columns} FROM {source}", options
        )
        for shape, (columns, source) in _SHAPES.items()
        for kind, (label, options) in _TYPES.items()
    }
    classes = f"SELECT (y * 299)::int::text AS y, {_MIDDLING} FROM middling"
    for kind in ("naive_bayes", "logistic_reg", "random_forest", "boosted_trees", "evaluate"):
        found[f"{kind}/classes"] = StressTest(kind, classes, _TYPES[kind][1])
        quick = _TYPES[kind][1]
        few = "(y * 29)::int::text AS y"
        found[f"{kind}/classes_levels"] = StressTest(
            kind, f"SELECT {few}, left(a, 11) FROM levels", quick
        )
        found[f"{kind}/classes_dimension"] = StressTest(
            kind, f"SELECT {few}, z0 FROM fact JOIN dimension USING (k)", quick
        )
    middling = f"SELECT y, {_MIDDLING} FROM middling"
    small_edges = "SELECT a % 20000 AS a, b % 20000 AS b FROM edges"
    labels = "SELECT i, i % 200 FROM generate_series(1, 10000) i"
    graph = {"steps": 20, "device": "cpu", "bipartite": False}
    return found | {
        "linear_reg/groups": StressTest("linear_reg", "TABLE middling", {"group_by": "g"}),
        "linear_reg/lasso": StressTest("linear_reg", "TABLE crossed", {"l1_reg": 100.0}),
        "linear_reg/unpenalised": StressTest(
            "linear_reg", "SELECT y, a FROM crossed", {"l2_reg": 0}
        ),
        "polynomial_reg/numbers": StressTest("polynomial_reg", middling, {}),
        "polynomial_reg/degree": StressTest(
            "polynomial_reg", "TABLE dimension", {"degree": 4, "label": "k"}
        ),
        "factorization_machine/rank": StressTest(
            "factorization_machine", "TABLE crossed", _QUICK | {"rank": 64}
        ),
        "random_forest/deep": StressTest(
            "random_forest", middling, {"trees": 3, "max_depth": 20, "min_leaf_rows": 1}
        ),
        "node_embedding/vertices": StressTest("node_embedding", "TABLE edges", graph | {"dim": 16}),
        "node_embedding/edges": StressTest("node_embedding", "TABLE dense", graph | {"dim": 32}),
        "node_embedding/dim": StressTest("node_embedding", small_edges, graph | {"dim": 256}),
        "node_classifier/labels": StressTest(
            "node_classifier", small_edges, graph | {"dim": 32, "labels": labels}
        ),
    }


def _run(db: Any, job: StressTest, query: str, **limits: Any) -> None:
    options = ours.label_option(job.kind, "y") | job.options | limits
    if job.kind == "sample":
        for _ in islice(db.sample(query, **options).encoded(), 200):
            pass
    elif job.kind == "evaluate":
        tiny = f"SELECT * FROM ({query}) q LIMIT 2000"
        db.train(None, tiny, model_type="logistic_reg", **options).evaluate(query)
    else:
        db.train(None, query, model_type=job.kind, **options)


def _measure(dsn: str, job: StressTest, megabytes: int, timeout: float, clock: Clock) -> Figures:
    ending = ""
    with joinfit.connect(dsn) as db:
        if job.kind.startswith("node_"):
            _run(db, job, "SELECT i, i * i % 101 FROM generate_series(1, 300) i")
        else:
            _run(db, job._replace(options=_TYPES[job.kind][1]), "SELECT * FROM tiny")
        try:
            with clock:
                _run(db, job, job.query, memory_limit=megabytes << 20, timeout=timeout)
        except (LimitError, Timeout) as error:
            ending = f"{type(error).__name__}: {error}"
    ratio = clock.growth / megabytes
    verdict = "OVER" if ratio > ALLOWED_RATIO else ""
    return {"Growth over limit": round(ratio, 2), "Verdict": verdict, "Ending": ending}


def _load(connection: psycopg.Connection[Any]) -> None:
    for name, query in _TABLES.items():
        connection.execute(f"CREATE UNLOGGED TABLE {name} AS {query}")


def cases(name: str, options: Namespace) -> Iterator[Case]:
    work = partial(_measure, ensure_loaded(options.dsn, "memory", _load), _stress_tests()[name])
    limits = options.limits
    yield Case(
        name, {f"{mb} MB": Route(partial(work, mb, options.timeout), runs=1) for mb in limits}
    )


_OPTIONS = {
    "--limits": {"nargs": "+", "type": int, "default": [64, 256], "metavar": "MB"},
    "--timeout": {"type": float, "default": 60, "help": "seconds for each run"},
}
SUITE = Suite(cases, list(_stress_tests()), options=_OPTIONS)

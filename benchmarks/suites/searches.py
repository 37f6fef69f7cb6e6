"""The SQL functions on 100,000 vectors of 128 numbers, without and with pgvector.

It starts a server of its own. JOINFIT_PG_BIN can name a PostgreSQL that has pgvector.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import psycopg

import joinfit
from benchmarks import ours
from benchmarks.datasets import ensure_loaded, lasting_connection
from benchmarks.harness import Case, Clock, Figures, Route, Suite
from benchmarks.suites.graph_scores import edges_of
from joinfit.sql.embedded import temporary_server

_CALLS = {  # each with the number of times that it is made
    "embeddings": ("embeddings('m') WHERE vertex = %s", 50),
    "nearest": ("nearest('m', %s)", 10),
    "exact_nearest": ("nearest('m', %s, exact => true)", 3),
    "recommend": ("recommend('m', %s)", 3),
}


@cache
def _vertices(dsn: str, count: int) -> list[str]:
    """Choose the vertices to look up."""
    with joinfit.connect(dsn) as db:
        vertices = np.random.default_rng(0).choice(db.model("m").embeddings()[0], 100)
    return [str(vertex) for vertex in vertices[:count]]


def _store(dsn: str, graph: str, count: int, clock: Clock) -> Figures:
    """Time storing a model, and report the share of the true neighbours that SQL then finds."""
    model = ours.embed(Clock(), dsn, edges_of(graph))
    with joinfit.connect(dsn) as db:
        db.migrate()
        with clock:
            db.store("m", model, replace=True)
    connection, vertices = lasting_connection(dsn), _vertices(dsn, count)
    right = 0
    for vertex in vertices:
        found = connection.execute("SELECT vertex::int FROM joinfit.nearest('m', %s)", [vertex])
        right += len({v for [v] in found} & {match.vertex for match in model.nearest(vertex)})
    return {"Recall of nearest": right / (10 * len(vertices))}


def _call(dsn: str, call: str, count: int, clock: Clock) -> None:
    connection, vertices = lasting_connection(dsn), _vertices(dsn, count)
    with clock:
        connection.execute(f"SELECT * FROM joinfit.{call}", [vertices[clock.run % len(vertices)]])


def cases(name: str, options: Namespace) -> Iterator[Case]:
    graph = f"planted_{options.vertices}"
    with temporary_server() as server:
        count = 3  # of vertices to look up, since a search with no index is slow
        if name == "pgvector":
            count = 100
            with psycopg.connect(server) as connection:
                connection.execute("CREATE EXTENSION vector")
        dsn = ensure_loaded(server, graph)
        routes = {"store": Route(partial(_store, dsn, graph, count), runs=1)}
        for key, (call, runs) in _CALLS.items():
            routes[key] = Route(partial(_call, dsn, call, count), runs=runs)
        yield Case(name, routes)


SUITE = Suite(
    cases,
    ["stock", "pgvector"],
    ["stock"],
    {"--vertices": {"type": int, "default": 100_000, "choices": (10_000, 100_000)}},
    needs_server=False,
    allows_beside=False,
)

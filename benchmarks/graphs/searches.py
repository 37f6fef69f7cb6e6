"""The SQL functions on 100,000 vectors of 128 numbers, and again with pgvector if there is one."""

import time

import numpy as np
import psycopg

from benchmarks.graphs.datasets import ensure_planted
from benchmarks.graphs.measure import train
from joinfit.engine.registry import Registry
from joinfit.sql.session import Session

_VERTICES = 100_000
_CALLS = {  # and how many times each is made
    "embeddings('m') WHERE vertex = %s": 50,
    "nearest('m', %s)": 10,
    "nearest('m', %s, exact => true)": 3,
    "recommend('m', %s)": 3,
}


def searches(dsn, arguments):
    model, _ = train(dsn, ensure_planted(dsn, _VERTICES))
    vertices = np.random.default_rng(0).choice(model.record.vertices.ids, 100).tolist()
    registry = Registry(Session(dsn))
    registry.migrate([])
    with psycopg.connect(dsn, autocommit=True) as pg:
        pg.execute("DROP EXTENSION IF EXISTS vector CASCADE")
        yield from _measure("stock", pg, registry, model, vertices[:3])
        if pg.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
            pg.execute("CREATE EXTENSION vector")
            yield from _measure("pgvector", pg, registry, model, vertices)


def _measure(server, pg, registry, model, vertices):
    registry.drop("m", if_exists=True)
    start = time.perf_counter()
    registry.store("m", model.record, overwrite=False)
    yield f"{server}: stored in {time.perf_counter() - start:.1f} s"
    for call, count in _CALLS.items():
        seconds = []
        for i in range(count):
            start = time.perf_counter()
            pg.execute(f"SELECT * FROM joinfit.{call}", [vertices[i % len(vertices)]])
            seconds.append(time.perf_counter() - start)
        yield f"{server}: {call}: {1000 * np.median(seconds):.2f} ms"
    right = 0
    for vertex in vertices:
        found = pg.execute("SELECT vertex::int FROM joinfit.nearest('m', %s)", [vertex])
        right += len({v for [v] in found} & {match.vertex for match in model.nearest(vertex)})
    yield f"{server}: {right} of the {10 * len(vertices)} nearest were found"

"""The benchmarks' datasets. Each is loaded once, into a schema of its own."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks.datasets import favorita, graphs, housing, real, retailer, shapes, tiny, tpch

DATASETS: dict[str, Callable[[psycopg.Connection[Any]], None]] = {
    "retailer_1m": partial(retailer.load, rows=1_000_000),
    "retailer": partial(retailer.load, rows=10_000_000),
    "retailer_shuffled": partial(retailer.load, rows=10_000_000, shuffled=True),
    "retailer_86m": partial(retailer.load, rows=86_000_000),
    "favorita": partial(favorita.load, rows=10_000_000),
    "favorita_shuffled": partial(favorita.load, rows=10_000_000, shuffled=True),
    "housing_2m": partial(housing.load, joined_rows=2_000_000),
    "housing": partial(housing.load, joined_rows=400_000_000),
    "housing_trillion": partial(housing.load, joined_rows=10**12),
    "housing_shuffled": partial(housing.load, joined_rows=400_000_000, shuffled=True),
    "tpch": tpch.load,
    "lahman": partial(real.load, name="lahman"),
    "movielens": partial(real.load, name="movielens_small"),
    "flights": real.load_flights,
    "tiny": tiny.load,
    **graphs.DATASETS,
    **shapes.DATASETS,
}


def dataset_dsn(server: str, name: str) -> str:
    """Return a DSN whose search path is the dataset's schema."""
    return make_conninfo(server, options=f"-csearch_path=bench_{name}")


@cache
def lasting_connection(dsn: str) -> psycopg.Connection[Any]:
    """Return this process's connection, which lasts from one run of a route to the next."""
    return psycopg.connect(dsn, autocommit=True)


def ensure_loaded(server: str, name: str, load: Callable[..., None] | None = None) -> str:
    """Load a dataset, whole or not at all, unless its schema is there. Return its DSN.

    `load` makes the tables of a dataset that is not in `DATASETS`.
    """
    dsn = dataset_dsn(server, name)
    with psycopg.connect(dsn, autocommit=True) as connection:
        if connection.execute("SELECT current_schema").fetchone() != (None,):
            return dsn
        print(f"loading {name}", file=sys.stderr, flush=True)
        with connection.transaction():
            connection.execute(f"CREATE SCHEMA bench_{name}")
            connection.execute("SET LOCAL maintenance_work_mem = '1GB'")
            (load or DATASETS[name])(connection)
            [(tables,)] = connection.execute(
                "SELECT string_agg(tablename, ', ') FROM pg_tables"
                " WHERE schemaname = current_schema"
            )
            connection.execute(f"ANALYZE {tables}")
        connection.execute(f"VACUUM {tables}")  # so that no timed run pays for hint bits
    return dsn

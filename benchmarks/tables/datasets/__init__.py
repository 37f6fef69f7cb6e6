"""The benchmarks' databases. Each is loaded once, into a schema of its own."""

from collections.abc import Callable
from functools import partial

import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks.tables.datasets import favorita, housing, real, retailer, tiny, tpch
from joinfit.engine.demo import flights

DATASETS: dict[str, Callable[..., None]] = {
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
    "flights": flights.load,
    "tiny": tiny.load,
}


def dataset_dsn(server: str, name: str) -> str:
    return make_conninfo(server, options=f"-csearch_path=bench_{name}")


def ensure_loaded(server: str, name: str) -> None:
    """Load a dataset, whole or not at all, unless its schema is there."""
    with psycopg.connect(dataset_dsn(server, name)) as connection:
        if connection.execute("SELECT current_schema").fetchone() != (None,):
            return
        print(f"loading {name}", flush=True)
        connection.execute(f"CREATE SCHEMA bench_{name}")
        connection.execute("SET LOCAL maintenance_work_mem = '1GB'")
        DATASETS[name](connection)
        tables = connection.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = current_schema"
        )
        connection.execute(f"ANALYZE {', '.join(table for (table,) in tables)}")

"""Reading from PostgreSQL into Arrow, with ADBC."""

from collections.abc import Mapping
from typing import Any

import adbc_driver_postgresql.dbapi as adbc
import pyarrow as pa

from benchmarks.peers.problem import Problem

DENSE_COLUMNS = 150  # past this, a sparse matrix is the faster way to hold what has been read


def selection(types: Mapping[str, str], source: str) -> str:
    """Write a query for these columns from a FROM clause. ADBC would read a numeric as text."""
    columns = (f"{name}::float8" if kind == "numeric" else name for name, kind in types.items())
    return f"SELECT {', '.join(columns)} {source}"


def connect(dsn: str, settings: str = "") -> adbc.Connection:
    connection = adbc.connect(dsn)
    with connection.cursor() as cursor:
        cursor.executescript(f"SET work_mem = '256MB'; {settings}")
    return connection


def read_arrow(connection: adbc.Connection, query: str) -> pa.Table:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetch_arrow_table()


def read_join(problem: Problem) -> pa.Table:
    """Export the training rows of a join."""
    with connect(problem.dsn) as connection:
        return read_arrow(connection, selection(problem.types, problem.rows))


def encoded(column: pa.ChunkedArray) -> tuple[Any, list[Any]]:
    """Return each row's code, and the levels that the codes stand for."""
    result = column.dictionary_encode(null_encoding="encode").combine_chunks()
    return result.indices.to_numpy(), result.dictionary.to_pylist()

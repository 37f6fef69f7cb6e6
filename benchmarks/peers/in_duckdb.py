"""Copy the tables into DuckDB, and sum over the flat join there."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import duckdb
import psycopg
import pyarrow as pa

from benchmarks.harness import Figures
from benchmarks.peers import flat_sums
from benchmarks.peers.arrow import connect, read_arrow, selection
from benchmarks.peers.problem import Problem, column_types

_PAGES_PER_READ = 4096


def fit(problem: Problem) -> Figures:
    return flat_sums.solve(problem, sums(problem))


def sums(problem: Problem) -> pa.Table:
    with duckdb.connect() as duck:
        duck.execute("SET enable_progress_bar = false")
        for name, table in _read_tables(problem).items():
            duck.from_arrow(table).create(name)
        return duck.sql(flat_sums.query(problem)).to_arrow_table()


def _read_tables(problem: Problem) -> dict[str, pa.Table]:
    """The columns that the query mentions, read in ranges of pages on a connection per core."""
    words = set(re.findall(r"\w+", problem.workload.query))
    reads = []
    with psycopg.connect(problem.dsn) as connection:
        for table in problem.workload.tables:
            types = column_types(connection, f"TABLE {table}")
            used = {name: kind for name, kind in types.items() if name in words}
            [(pages,)] = connection.execute(f"SELECT pg_relation_size('{table}') / 8192")
            for first in range(0, pages, _PAGES_PER_READ):
                pages_read = f"ctid >= '({first},0)' AND ctid < '({first + _PAGES_PER_READ},0)'"
                reads.append((table, selection(used, f"FROM {table} WHERE {pages_read}")))

    pending = iter(reads)
    parts: dict[str, pa.Table] = {}

    def read_some(_: int) -> None:
        with connect(problem.dsn) as connection:
            for _, query in pending:
                parts[query] = read_arrow(connection, query)

    cores = min(os.cpu_count() or 1, len(reads))
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(read_some, range(cores)))
    return {
        table: pa.concat_tables(parts[query] for source, query in reads if source == table)
        for table in problem.workload.tables
    }

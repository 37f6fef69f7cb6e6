"""Ridge on Retailer, with its fact table spread over more and more shards on this machine."""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import joinfit
from benchmarks.link import Link, link_to
from benchmarks.tables.datasets import retailer
from joinfit.sql.embedded import temporary_server

SETTINGS = {"fsync": "off", "shared_buffers": "512MB", "work_mem": "64MB"}
SCHEMA = "bench_shards"
COLUMNS = "locn int, dateid int, ksn int, inventoryunits int"
RUNS = 3
# Without weather, which has nearly as many rows as the fact table has at this size.
QUERY = """
SELECT inventoryunits, tot_area_sq_ft, avghhi, population, medianage, households,
       prize, subcategory, category, categorycluster
FROM inventory JOIN location USING (locn) JOIN census USING (zip) JOIN item USING (ksn)
"""


def report(title: str, dsn: str, links: Sequence[Link] = (), execution: str = "auto") -> None:
    times = []
    before = sum(link.received for link in links)
    for _ in range(RUNS):
        started = time.perf_counter()
        with joinfit.connect(dsn) as db:
            db.train(
                None,
                QUERY,
                model_type="linear_reg",
                label="inventoryunits",
                categorical=["subcategory", "category", "categorycluster"],
                execution=execution,
            )
        times.append(time.perf_counter() - started)
    crossed = (sum(link.received for link in links) - before) / RUNS / 1e6
    sent = f"{crossed:8.1f} MB from the shards" if links else ""
    print(f"{title:<34}{statistics.median(times):7.2f} s{sent}", flush=True)


@contextmanager
def loaded(server: str, rows: int) -> Iterator[tuple[str, psycopg.Connection]]:
    dsn = make_conninfo(server, options=f"-csearch_path={SCHEMA}")
    with psycopg.connect(dsn, autocommit=True) as pg:
        pg.execute(f"CREATE SCHEMA {SCHEMA}")
        try:
            with pg.transaction():
                retailer.load(pg, rows)
            pg.execute(f"VACUUM ANALYZE {', '.join(retailer.TABLES)}")
            yield dsn, pg
        finally:
            pg.execute(f"DROP SCHEMA {SCHEMA} CASCADE")


def spread(pg: psycopg.Connection, links: Sequence[Link]) -> None:
    """Make `inventory` a table with a foreign partition behind each link, from `whole`."""
    pg.execute("DROP EXTENSION IF EXISTS postgres_fdw CASCADE; CREATE EXTENSION postgres_fdw")
    pg.execute("DROP TABLE IF EXISTS inventory")
    pg.execute(f"CREATE TABLE inventory ({COLUMNS}) PARTITION BY HASH (locn)")
    for i, link in enumerate(links):
        where = "host '{host}', port '{port}'".format(**conninfo_to_dict(link.dsn))
        pg.execute(f"""
            CREATE SERVER shard{i} FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS ({where}, sslmode 'disable', async_capable 'true', fetch_size '10000');
            CREATE USER MAPPING FOR current_user SERVER shard{i} OPTIONS (user 'postgres');
            CREATE FOREIGN TABLE inventory_{i} PARTITION OF inventory
            FOR VALUES WITH (MODULUS {len(links)}, REMAINDER {i})
            SERVER shard{i} OPTIONS (schema_name 'public', table_name 'inventory')
        """)
        own = f"satisfies_hash_partition('inventory'::regclass, {len(links)}, {i}, locn)"
        with psycopg.connect(link.dsn, autocommit=True) as shard:
            shard.execute(f"DROP TABLE IF EXISTS inventory; CREATE TABLE inventory ({COLUMNS})")
            with (
                pg.cursor().copy(f"COPY (SELECT * FROM whole WHERE {own}) TO STDOUT") as source,
                shard.cursor().copy("COPY inventory FROM STDIN") as target,
            ):
                target.write(b"".join(source))
            shard.execute("VACUUM ANALYZE inventory")


def with_postgres_fdw(rows: int, counts: Sequence[int]) -> None:
    with ExitStack() as stack:
        coordinator, *shards = (
            stack.enter_context(temporary_server(SETTINGS)) for _ in range(1 + max(counts))
        )
        links = [stack.enter_context(link_to(shard)) for shard in shards]
        dsn, pg = stack.enter_context(loaded(coordinator, rows))
        report("one server", dsn)
        pg.execute("ALTER TABLE inventory RENAME TO whole")
        for count in counts:
            spread(pg, links[:count])
            report(f"postgres_fdw, {count} shards", dsn, links)
        report(f"postgres_fdw, {counts[-1]} shards, client", dsn, links, "client")


def with_citus(coordinator: str, rows: int, counts: Sequence[int]) -> None:
    with loaded(coordinator, rows) as (dsn, pg):
        for table in set(retailer.TABLES) - {"inventory"}:
            pg.execute("SELECT create_reference_table(%s)", (table,))
        change = "create_distributed_table('inventory', 'locn'"
        for count in counts:
            pg.execute(f"SELECT {change}, shard_count => {count})")
            change = "alter_distributed_table('inventory'"
            pg.execute("VACUUM ANALYZE inventory")
            report(f"Citus, {count} shards", dsn)
        report(f"Citus, {counts[-1]} shards, client", dsn, execution="client")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", nargs="*", type=int, default=[1, 2, 4, 8])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--citus", metavar="DSN", help="a coordinator, in place of postgres_fdw")
    arguments = parser.parse_args()
    if arguments.citus:
        with_citus(arguments.citus, arguments.rows, arguments.shards)
    else:
        with_postgres_fdw(arguments.rows, arguments.shards)


if __name__ == "__main__":
    main()

"""Ridge on Retailer, with its fact table spread over more and more shards on this machine."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import psycopg
from psycopg.conninfo import conninfo_to_dict

from benchmarks import ours
from benchmarks.datasets import ensure_loaded, retailer
from benchmarks.harness import Case, Clock, Figures, Route, Suite
from benchmarks.link import Link, link_to
from joinfit.sql.embedded import temporary_server

SETTINGS = {"fsync": "off", "shared_buffers": "512MB", "work_mem": "64MB"}
COLUMNS = "locn int, dateid int, ksn int, inventoryunits int"
# Without weather, which has nearly as many rows as the fact table has at this size.
QUERY = """
SELECT inventoryunits, tot_area_sq_ft, avghhi, population, medianage, households,
       prize, subcategory, category, categorycluster
FROM inventory JOIN location USING (locn) JOIN census USING (zip) JOIN item USING (ksn)
"""


def _ridge(dsn: str, execution: str, clock: Clock) -> Figures:
    roles = {"label": "inventoryunits", "categorical": retailer.CATEGORICAL[:3]}
    model = ours.train(clock, dsn, QUERY, model_type="linear_reg", execution=execution, **roles)
    return {"RMSE": model.metrics["rmse"]}


@contextmanager
def loaded(server: str, rows: int) -> Iterator[tuple[str, psycopg.Connection]]:
    """Load Retailer for as long as the block lasts, since each case rearranges it."""
    dsn = ensure_loaded(server, "shards", partial(retailer.load, rows=rows))
    with psycopg.connect(dsn, autocommit=True) as pg:
        try:
            yield dsn, pg
        finally:
            pg.execute("DROP SCHEMA bench_shards CASCADE")


def spread(pg: psycopg.Connection, links: Sequence[Link]) -> None:
    """Make `inventory` a table with a foreign partition behind each link."""
    pg.execute("CREATE EXTENSION postgres_fdw; ALTER TABLE inventory RENAME TO whole")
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
            shard.execute(f"CREATE TABLE inventory ({COLUMNS})")
            with (
                pg.cursor().copy(f"COPY (SELECT * FROM whole WHERE {own}) TO STDOUT") as source,
                shard.cursor().copy("COPY inventory FROM STDIN") as target,
            ):
                target.write(b"".join(source))
            shard.execute("VACUUM ANALYZE inventory")


def distribute(pg: psycopg.Connection, shards: int) -> None:
    """Have Citus shard `inventory`, and copy the other tables to every worker."""
    for table in set(retailer.TABLES) - {"inventory"}:
        pg.execute("SELECT create_reference_table(%s)", [table])
    pg.execute(f"SELECT create_distributed_table('inventory', 'locn', shard_count => {shards})")
    pg.execute("VACUUM ANALYZE inventory")


def cases(name: str, options: Namespace) -> Iterator[Case]:
    kind, _, shards = name.partition("/")
    with ExitStack() as stack:
        if kind == "citus":
            server = options.citus or sys.exit(f"{name} needs --citus")
        else:
            server = stack.enter_context(temporary_server(SETTINGS))
        dsn, pg = stack.enter_context(loaded(server, options.rows))
        links = []
        if kind == "citus":
            distribute(pg, int(shards))
        elif kind == "fdw":
            for _ in range(int(shards)):
                shard = stack.enter_context(temporary_server(SETTINGS))
                links.append(stack.enter_context(link_to(shard)))
            spread(pg, links)
        has_most_shards = name in ("fdw/8", "citus/32")
        routes = {
            "auto": Route(partial(_ridge, dsn, "auto"), runs=3),
            "client": Route(partial(_ridge, dsn, "client"), by_default=has_most_shards, runs=3),
        }
        yield Case(name, routes, links=links)


SUITE = Suite(
    cases,
    ["one_server", *(f"fdw/{n}" for n in (1, 2, 4, 8)), *(f"citus/{n}" for n in (2, 8, 32))],
    ["one_server", "fdw/*"],
    {
        "--rows": {"type": int, "default": 2_000_000},
        "--citus": {"metavar": "DSN", "help": "the coordinator for the Citus cases"},
    },
    needs_server=False,
)

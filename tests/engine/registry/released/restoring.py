"""Restoring what the first release stored."""

import gzip
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from tests.engine.registry.released.models import create_roles

FOLDER = Path(__file__).with_name("revision_0008")
OWNER = "stored_owner"


def give_to_owner(dsn):
    """Give an empty database to an ordinary role, and return that role's DSN."""
    with psycopg.connect(dsn, autocommit=True) as pg:
        create_roles(pg)
        if not pg.execute("SELECT FROM pg_roles WHERE rolname = %s", (OWNER,)).rowcount:
            pg.execute(f"CREATE ROLE {OWNER} LOGIN")
        pg.execute(f"ALTER DATABASE {pg.info.dbname} OWNER TO {OWNER}")
    return make_conninfo(dsn, user=OWNER)


def restore(dsn):
    """Restore the dump as the database's owner, and return that role's DSN."""
    owners_dsn = give_to_owner(dsn)
    with psycopg.connect(owners_dsn, autocommit=True) as pg:
        pg.execute(gzip.decompress((FOLDER / "dump.sql.gz").read_bytes()))
    return owners_dsn

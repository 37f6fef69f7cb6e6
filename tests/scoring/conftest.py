import psycopg
import pytest

import joinfit
from tests.scoring.rows import TABLES


@pytest.fixture(scope="package")
def dsn(new_database):
    """One database with a registry and the tables, for all these tests."""
    dsn = new_database()
    with psycopg.connect(dsn, autocommit=True) as connection, joinfit.connect(dsn) as db:
        connection.execute(TABLES)
        db.migrate()
    return dsn

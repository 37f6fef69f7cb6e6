import itertools
import signal

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.sql.embedded import temporary_server

_numbers = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """Restores Ctrl-C, which a shell turns off for `make test &`, here and in child processes."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server():
    """The superuser's DSN on a real server, shared by all tests."""
    with temporary_server({"fsync": "off"}) as dsn:
        yield dsn


@pytest.fixture(scope="session")
def new_database(server):
    """Makes a database, runs any script of SQL in it, and returns its DSN."""

    def create(script=None):
        name = f"test_{next(_numbers)}"
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        dsn = make_conninfo(server, dbname=name)
        if script:
            with psycopg.connect(dsn, autocommit=True) as connection:
                connection.execute(script)
        return dsn

    return create


@pytest.fixture
def dsn(new_database):
    return new_database()


@pytest.fixture
def pg(dsn):
    """A plain connection to the test's database, for set-up and for reference answers."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        yield connection


@pytest.fixture
def db(dsn):
    with joinfit.connect(dsn) as database:
        yield database

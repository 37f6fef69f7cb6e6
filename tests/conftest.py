import itertools
import signal

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.engine.cli.main import main
from joinfit.engine.model_types import MODEL_TYPES
from joinfit.sql.embedded import temporary_server
from tests.workers import TOYS, start_worker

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


@pytest.fixture
def toy_model_types(monkeypatch):
    """Registers the model types of `tests.toy`."""
    for name, model_type in TOYS.items():
        monkeypatch.setitem(MODEL_TYPES, name, model_type)


@pytest.fixture
def new_worker(dsn, tmp_path):
    """Starts a worker, by default the superuser's, with more of the command line's arguments."""
    started = []

    def start(*arguments, dsn=dsn):
        started.append(start_worker(dsn, tmp_path / "checkpoints", *arguments))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


@pytest.fixture
def new_role(dsn, pg):
    """Makes an ordinary role, and returns its name and its DSN for the test's database."""

    def create():
        name = f"Role {next(_numbers)}"
        pg.execute(f'CREATE ROLE "{name}" LOGIN')
        return name, make_conninfo(dsn, user=name)

    return create


@pytest.fixture
def cli(capsys, monkeypatch, dsn):
    """Runs the command line in this process, and returns its status, output and errors."""
    monkeypatch.setenv("JOINFIT_DSN", dsn)

    def run(*arguments):
        handler = signal.getsignal(signal.SIGTERM)
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        finally:
            signal.signal(signal.SIGTERM, handler)
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def job_file(tmp_path):
    def write(content):
        path = tmp_path / "job.sql"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write

import itertools
import signal

import pytest
from psycopg.conninfo import make_conninfo

from joinfit.engine.cli.main import main
from joinfit.engine.model_types import MODEL_TYPES
from tests.product.workers import TOYS, start_worker

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def _toy_model_type(monkeypatch):
    for name, path in TOYS.items():
        monkeypatch.setitem(MODEL_TYPES, name, path)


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

"""Real workers for tests. They are forked from one warm process, so each starts at once."""

import multiprocessing
import sys
import time

import psutil

from joinfit.engine.cli.main import main
from joinfit.engine.model_types import MODEL_TYPES, ModelType

TOYS = {name.lower(): ModelType(f"tests.toy:{name}") for name in ("Mean", "Trouble", "Stalling")}
GATED = "SELECT 1 AS y FROM pg_advisory_xact_lock_shared(7)"  # waits while a test holds lock 7

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["pytest", __name__, "joinfit.engine.cli.commands", "joinfit.engine.worker.worker"]
    + [module for model_type in MODEL_TYPES.values() for module in model_type.modules]
)


def start_worker(dsn, checkpoints, *arguments):
    command = ["worker", "--dsn", dsn, "--lean", "--checkpoints", str(checkpoints), *arguments]
    process = _context.Process(target=_work, args=(command,))
    process.start()
    return process


def _work(command):
    MODEL_TYPES.update(TOYS)
    sys.exit(main(command))


def model(name, query="SELECT 1 AS y", options="model_type = 'mean'"):
    return f"CREATE OR REPLACE MODEL {name} OPTIONS ({options}) AS {query};\n"


def trouble(kind):
    return model("m", options=f"model_type = 'trouble', kind = '{kind}'")


def until(condition):
    """The first true value of `condition`. The limit only keeps a fault from hanging the tests."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def job_backends(pg, waiting_for="%"):
    return pg.execute(
        """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
        AND application_name LIKE 'joinfit job%%' AND coalesce(wait_event, '') LIKE %s""",
        (waiting_for,),
    ).fetchall()


def job_process(worker):
    [child] = until(psutil.Process(worker.pid).children)
    return child


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

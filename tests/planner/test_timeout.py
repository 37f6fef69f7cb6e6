"""A timeout stops planning, in the client and in the server."""

import signal
from concurrent.futures import ThreadPoolExecutor
from threading import main_thread

import pytest

from joinfit.errors import Timeout
from joinfit.planner import plan
from joinfit.planner.parse.text import SqlText
from tests.engine.join.watching import backends, wait_for

RIDGE = {"model_type": "linear_reg", "label": "y"}
ASLEEP = backends("wait_event = 'PgSleep'")
SLOW_TO_PLAN = "SELECT y, x FROM t WHERE x < folded()"


@pytest.fixture(autouse=True)
def table(pg):
    """PostgreSQL runs an IMMUTABLE function of constants while it plans."""
    pg.execute("""
        CREATE TABLE t AS SELECT random() AS x, random() AS y FROM generate_series(1, 99);
        CREATE FUNCTION folded() RETURNS int LANGUAGE plpgsql IMMUTABLE
        AS 'BEGIN PERFORM pg_sleep(600); RETURN 1; END'""")


def test_a_loop_of_the_planner_ends(db, monkeypatch):
    def endless(*_):
        while True:
            SqlText.of("1")

    monkeypatch.setattr(plan, "PASSES", (endless,))
    with pytest.raises(Timeout):
        db.explain("TABLE t", timeout=0.5, **RIDGE)
    assert db.execute("SELECT 1") == [(1,)]


def test_the_servers_planning_ends(db):
    with pytest.raises(Timeout):
        db.explain(SLOW_TO_PLAN, timeout=0.3, **RIDGE)


def test_ctrl_c_ends_the_servers_planning(pg, db):
    with ThreadPoolExecutor() as pool:
        pool.submit(interrupt_when_asleep, pg)
        with pytest.raises(KeyboardInterrupt):
            db.explain(SLOW_TO_PLAN, **RIDGE)
    wait_for(pg, f"{ASLEEP} = 0")


def interrupt_when_asleep(pg):
    wait_for(pg, f"{ASLEEP} > 0")
    signal.pthread_kill(main_thread().ident, signal.SIGINT)

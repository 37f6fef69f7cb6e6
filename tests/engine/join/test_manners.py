"""A run is a polite guest: bounded, easy to stop, and leaving nothing behind."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.engine.join import levels, planning
from joinfit.errors import ConnectionFailed, LimitError, QueryError, Timeout
from tests.engine.join.reference import Join, assert_weights, train
from tests.engine.join.shop import STAR
from tests.engine.join.watching import At, backends, wait_for

pytestmark = pytest.mark.usefixtures("shop")
EXECUTIONS = pytest.mark.parametrize("execution", ["database", "client"])
STALLED = "SELECT y, stall(qty) AS qty, price FROM sales JOIN items USING (item)"
ASLEEP, AT_WORK = backends("wait_event = 'PgSleep'"), backends("state <> 'idle'")


@pytest.fixture
def stalling(pg, page_ranges):
    """stall() returns at once while a plan is made, and takes minutes in a range of pages."""
    pg.execute("""
        CREATE FUNCTION stall(x int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
            IF EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 77) THEN
                PERFORM pg_sleep(100);
            END IF;
            RETURN x;
        END $$
    """)
    return At("summing the join", lambda: pg.execute("SELECT pg_advisory_lock(77)"))


@pytest.mark.usefixtures("page_ranges")
@EXECUTIONS
def test_no_setting_or_object_is_left_behind(db, execution):
    state = """
        SELECT name, setting FROM pg_settings
        UNION ALL SELECT name, statement FROM pg_prepared_statements
        UNION ALL SELECT name, statement FROM pg_cursors WHERE name <> ''
        UNION ALL SELECT 'temporary', pg_my_temp_schema()::text"""
    db.execute("SET work_mem = '5MB'")
    before = db.execute(state)
    train(db, STAR, execution=execution).predict(STAR)
    with pytest.raises(QueryError):
        train(db, "SELECT y, 1 / (qty - 1) AS x FROM sales", execution=execution)
    assert db.execute(state) == before


def test_training_cannot_write(pg, db):
    pg.execute("CREATE SEQUENCE counter")
    with pytest.raises(QueryError, match="read-only"):
        train(db, "SELECT y, nextval('counter') AS n FROM sales")


@pytest.mark.parametrize("allowed", [1, 2, 3])
def test_connections_are_bounded_and_closed(pg, db, helped, allowed):
    train(db, STAR, max_connections=allowed)
    assert min(allowed, 2) <= len(helped) <= allowed
    wait_for(pg, f"{backends('true')} = 1")


@pytest.mark.usefixtures("helped")
def test_a_server_with_no_connection_to_spare(pg, dsn, role):
    pg.execute(f"ALTER ROLE {role} CONNECTION LIMIT 1; GRANT pg_read_all_data TO {role}")
    with joinfit.connect(make_conninfo(dsn, user=role)) as db:
        assert_weights(train(db, STAR), Join.of(pg, STAR).ridge(0.1))


@EXECUTIONS
def test_a_timeout_stops_the_servers_queries(pg, dsn, stalling, execution):
    with joinfit.connect(dsn, progress=stalling) as db:
        with pytest.raises(Timeout):
            train(db, STALLED, execution=execution, timeout=0.6)
        wait_for(pg, f"{AT_WORK} = 0")
        train(db, STAR)


@pytest.mark.parametrize("stage", ["planning the query", "summing the join"])
def test_ctrl_c_stops_the_servers_queries(pg, dsn, stalling, stage):
    def interrupt():
        wait_for(pg, f"{ASLEEP} = {1 if stage == 'planning the query' else 2}")
        os.kill(os.getpid(), signal.SIGINT)

    if stage == "planning the query":
        pg.execute("SELECT pg_advisory_lock(77)")
    with joinfit.connect(dsn, progress=stalling) as db:
        interrupter = threading.Thread(target=interrupt)
        interrupter.start()
        with pytest.raises(KeyboardInterrupt):
            train(db, STALLED, execution="database")
        interrupter.join()
        wait_for(pg, f"{AT_WORK} = 0")
        train(db, STAR)


def test_a_lost_connection_is_an_error_that_stops_the_helpers(pg, dsn, stalling):
    with joinfit.connect(dsn, progress=stalling) as db, ThreadPoolExecutor() as pool:
        [(leader,)] = db.execute("SELECT pg_backend_pid()")
        run = pool.submit(train, db, STALLED)
        wait_for(pg, f"{ASLEEP} = 2")
        pg.execute("SELECT pg_terminate_backend(%s)", [leader])
        assert isinstance(run.exception(20), ConnectionFailed)
        wait_for(pg, f"{AT_WORK} = 0")


def test_a_lost_helper_costs_no_rows(pg, dsn, stalling):
    expected = Join.of(pg, STALLED).ridge(0.1)
    with joinfit.connect(dsn, progress=stalling) as db, ThreadPoolExecutor() as pool:
        [(leader,)] = db.execute("SELECT pg_backend_pid()")
        pg.execute("""
            CREATE OR REPLACE FUNCTION stall(x int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
            BEGIN PERFORM pg_advisory_lock_shared(77), pg_advisory_unlock_shared(77); RETURN x; END
            $$
        """)
        run = pool.submit(train, db, STALLED)
        wait_for(pg, f"""{backends("wait_event = 'advisory'")} = 2""")
        pg.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE wait_event = 'advisory' AND pid <> %s",
            [leader],
        )
        pg.execute("SELECT pg_advisory_unlock(77)")
        assert_weights(run.result(20), expected)


def chain(relations):
    joins = " ".join(f"JOIN items i{i} USING (item)" for i in range(relations - 1))
    return f"SELECT y, i0.price FROM sales {joins}"


@pytest.mark.parametrize(
    ("query", "options", "way_out"),
    [
        (chain(101), {}, "MATERIALIZED"),
        ("SELECT y, array_fill(qty, '{1601}') AS v FROM sales", {}, "fewer columns"),
        ("SELECT y, id, qty FROM sales", {"categorical": ["id"], "memory_limit": 50_000}, "limit"),
    ],
    ids=["relations", "features", "aggregates"],
)
def test_a_query_past_a_limit_is_refused_before_it_is_read(dsn, query, options, way_out):
    reading = At("summing the join", lambda: pytest.fail("the expensive work began"))
    with joinfit.connect(dsn, progress=reading) as db, pytest.raises(LimitError, match=way_out):
        train(db, query, **options)


def test_a_query_at_the_limit_of_relations_trains(pg, db):
    assert_weights(train(db, chain(100)), Join.of(pg, chain(2)).ridge(0.1))


@pytest.mark.parametrize("rows", ["sales", "(TABLE sales OFFSET 0) q", "items, sales"])
@EXECUTIONS
def test_too_many_levels(db, monkeypatch, rows, execution):
    for module in (levels, planning):
        monkeypatch.setattr(module, "MAX_LEVELS", 500)
    with pytest.raises(LimitError, match=r'"id".*id_columns'):
        train(db, f"SELECT y, id FROM {rows}", categorical=["id"], execution=execution)


@EXECUTIONS
def test_a_dimension_too_large_for_memory_is_joined_by_postgresql(pg, db, execution):
    pg.execute("CREATE TABLE d AS SELECT id, sin(id) AS x FROM generate_series(1, 20000) id")
    query = "SELECT a.x AS y, b.x FROM d a JOIN d b ON a.id = b.id + 1"
    model = train(db, query, memory_limit=1 << 20, execution=execution)
    assert "memory_limit" in model.record.plan
    assert_weights(model, Join.of(pg, query).ridge(0.1))

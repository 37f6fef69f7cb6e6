"""A model reflects one set of rows, whatever writers do and however unrepeatable the query is."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest

import joinfit
from tests.engine.join.reference import (
    EXACT,
    Join,
    assert_weights,
    dense,
    level_spans,
    moments_of,
    section,
    train,
)
from tests.engine.join.shop import STAR
from tests.engine.join.watching import At, wait_for

pytestmark = pytest.mark.usefixtures("shop")
EXECUTIONS = pytest.mark.parametrize("execution", ["database", "client"])
WAITING = "EXISTS (SELECT FROM pg_locks WHERE NOT granted)"


@EXECUTIONS
def test_a_writers_commit_is_seen_by_no_connection(pg, dsn, helped, execution):
    expected = Join.of(pg, STAR).ridge(0.1)
    write = At("summing the join", lambda: pg.execute("UPDATE sales SET y = -y; DELETE FROM items"))
    with joinfit.connect(dsn, progress=write) as db:
        assert_weights(train(db, STAR, execution=execution), expected)
    assert not write.left
    assert len(helped) == 2


@pytest.mark.parametrize(
    "rewrite",
    [
        "TRUNCATE cities; INSERT INTO cities TABLE copied",
        "TRUNCATE sales; INSERT INTO sales TABLE sold",
        "ALTER TABLE items ALTER price TYPE float8",
        "TRUNCATE low; INSERT INTO low SELECT * FROM copied WHERE city < 'city 4'",
    ],
)
def test_a_table_that_is_replaced_as_the_snapshot_begins_is_not_read_as_empty(pg, dsn, db, rewrite):
    pg.execute("""
        CREATE TABLE copied AS TABLE cities;
        CREATE TABLE sold AS TABLE sales;
        CREATE TABLE parted (LIKE cities) PARTITION BY RANGE (city);
        CREATE TABLE low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('city 4');
        CREATE TABLE high PARTITION OF parted DEFAULT;
        INSERT INTO parted TABLE cities;
    """)
    query = STAR.replace("cities", "parted") if "low" in rewrite else STAR
    expected = Join.of(pg, query).ridge(0.1)
    with ThreadPoolExecutor() as pool, psycopg.connect(dsn) as writer:
        writer.execute(rewrite)
        model = pool.submit(train, db, query)
        wait_for(pg, WAITING)
        writer.commit()
        assert_weights(model.result(), expected)


@pytest.mark.usefixtures("helped")
def test_a_lock_queued_behind_the_leader_does_not_hang_the_run(pg, dsn):
    expected = Join.of(pg, STAR).ridge(0.1)
    with psycopg.connect(dsn, autocommit=True) as writer:
        truncating = threading.Thread(target=writer.execute, args=["TRUNCATE sales"])

        def queue_the_lock():
            truncating.start()
            wait_for(pg, WAITING)

        with joinfit.connect(dsn, progress=At("summing the join", queue_the_lock)) as db:
            assert_weights(train(db, STAR, timeout=20), expected)
            truncating.join()


def test_the_snapshot_is_released_before_fitting(pg, dsn):
    truncate = At("fitting", lambda: pg.execute("SET lock_timeout = '5s'; TRUNCATE sales"))
    with joinfit.connect(dsn, progress=truncate) as db:
        train(db, STAR)
    assert not truncate.left


@pytest.mark.parametrize(
    "now", ["now()", "current_timestamp", "localtime", "'now'::timestamptz", "stamp", "begun()"]
)
@pytest.mark.usefixtures("helped")
@EXECUTIONS
def test_now_is_one_moment(pg, session, now, execution):
    pg.execute("""
        CREATE VIEW stamped AS SELECT *, now() AS stamp FROM sales;
        CREATE FUNCTION begun() RETURNS timestamptz LANGUAGE plpgsql STABLE
        AS 'BEGIN RETURN now(); END';
    """)
    query = f"SELECT y, {now} AS moment FROM {'stamped' if now == 'stamp' else 'sales'}"
    moments, _ = moments_of(session, query, categorical=["moment"], execution=execution, **EXACT)
    assert len(moments.levels[0]) == 1


@pytest.mark.usefixtures("helped")
def test_the_sessions_settings_and_temporary_tables_apply(pg, db):
    setup = """
        CREATE TEMP TABLE items AS SELECT item, price + stock AS price, kind FROM public.items;
        SET TimeZone = 'Pacific/Auckland'; SET app.least = 3; SET DateStyle = 'SQL, DMY';
    """
    db.execute(setup)
    pg.execute(setup)
    for query in (
        STAR,
        "SELECT y, extract(hour FROM to_timestamp(id * 999)) h FROM sales WHERE day < '12/01/24'",
        "SELECT y, qty FROM sales WHERE qty > current_setting('app.least')::int",
    ):
        assert_weights(train(db, query), Join.of(pg, query).ridge(0.1))


@pytest.mark.parametrize(
    "relation",
    [
        "(SELECT * FROM sales WHERE random() < 0.5)",
        "(SELECT * FROM sales TABLESAMPLE BERNOULLI (50))",
        "(SELECT * FROM sales ORDER BY random() LIMIT 500)",
        "(SELECT DISTINCT ON (store, item) * FROM sales ORDER BY store, item, random())",
        "(SELECT * FROM sales WHERE gen_random_uuid() < '80000000-0000-0000-0000-000000000000')",
        "(SELECT * FROM sales WHERE coin())",
        "sampled",
        "guarded",
        "secured",
    ],
)
@EXECUTIONS
@pytest.mark.usefixtures("page_ranges")
def test_every_aggregate_sees_the_same_rows(pg, session, role, relation, execution):
    """If they did not, the levels' counts and sums would not add up to the whole's."""
    pg.execute(f"""
        CREATE FUNCTION coin() RETURNS boolean LANGUAGE sql AS 'SELECT random() < 0.5';
        CREATE VIEW sampled AS SELECT * FROM sales TABLESAMPLE BERNOULLI (50);
        CREATE VIEW guarded WITH (security_barrier) AS SELECT * FROM sales WHERE coin();
        CREATE TABLE secured AS TABLE sales;
        ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_rows ON secured USING (coin());
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role};
    """)
    with session.connection() as connection:
        connection.execute(f"SET ROLE {role}")
    query = f"""
        SELECT y, qty, channel, day, price, kind, area, city, stars, source
        FROM {relation} s
        JOIN items USING (item) JOIN stores USING (store) JOIN reviews USING (item)
    """
    moments, _ = moments_of(session, query, categorical=["day"], execution=execution, **EXACT)
    sigma = dense(moments)
    assert 0 < sigma[0, 0] < len(Join.of(pg, query.replace(relation, "sales")).label)
    for levels in level_spans(moments):
        np.testing.assert_allclose(sigma[levels].sum(axis=0), sigma[0], atol=1e-6)


@EXECUTIONS
def test_a_random_relation_that_is_used_twice_is_drawn_once(db, execution):
    query = """
        WITH drawn AS (SELECT item, random() AS x FROM items)
        SELECT 2 * a.x AS y, b.x FROM sales JOIN drawn a USING (item) JOIN drawn b USING (item)"""
    assert train(db, query, l2_reg=0, execution=execution).weights()[1].weight == pytest.approx(2)


@EXECUTIONS
def test_a_random_column_has_one_value_for_each_row(db, execution):
    for query in (
        "SELECT 2 * x AS y, x FROM (SELECT item, random() x FROM items) i NATURAL JOIN sales",
        "SELECT 2 * x AS y, x FROM (SELECT random() AS x FROM items JOIN sales USING (item)) q",
    ):
        model = train(db, query, l2_reg=0, execution=execution)
        assert model.weights()[1].weight == pytest.approx(2)
    query = "SELECT y, random() + 0 * price AS x FROM sales JOIN items USING (item)"
    model = train(db, query, categorical=["x"], execution=execution)
    assert len(model.weights()) == 1 + model.record.counts["rows"]


@pytest.mark.parametrize(
    "relation",
    ["(SELECT * FROM sales LIMIT 500)", "(SELECT item, sum(y) AS y FROM sales GROUP BY item, day)"],
)
def test_explain_says_how_a_relation_is_evaluated_once(exact, relation):
    plan = exact(f"SELECT y, price, kind FROM {relation} s JOIN items USING (item)")
    assert "sales: 1" in section(plan, "Times each table is read") or "s: 1" in section(
        plan, "Times each table is read"
    ).split("\n")
    assert "in one statement" in plan

"""A distributed fact table with reference dimensions.

JOINFIT_TEST_CITUS_DSN names a superuser's connection to a coordinator with two workers. The tests
replace the schemas joinfit_test and joinfit there, so it must be a database of no other use.
"""

import os
import re
from contextlib import suppress
from random import Random

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.planner.physical import cost, scans
from joinfit.planner.tree import size_rules
from joinfit.sql import parallel
from joinfit.sql.describe import describe
from joinfit.sql.snapshot import read_snapshot
from joinfit.sql.statement import Reader
from tests.engine.join import test_differential
from tests.engine.join.random_schemas import random_schema
from tests.engine.join.reference import Join, assert_moments, moments_of, section, train
from tests.engine.join.shop import SHOP, STAR
from tests.engine.join.test_differential import (
    QUERIES_PER_SCHEMA,
    SEED,
    assert_same_parts,
    check_case,
)
from tests.engine.join.watching import At
from tests.planner.distributed.test_random import SCHEMAS

CITUS = os.environ.get("JOINFIT_TEST_CITUS_DSN")
pytestmark = pytest.mark.skipif(CITUS is None, reason="JOINFIT_TEST_CITUS_DSN is not set")

SPREAD = """
SELECT create_distributed_table('sales', 'id', shard_count => 6);
SELECT create_reference_table(name) FROM unnest('{cities,stores,items,weather}'::text[]) name
"""


@pytest.fixture
def dsn():
    with psycopg.connect(CITUS, autocommit=True) as pg:
        pg.execute("DROP SCHEMA IF EXISTS joinfit_test CASCADE")
        pg.execute("DROP SCHEMA IF EXISTS joinfit CASCADE")
        pg.execute("CREATE SCHEMA joinfit_test")
    return make_conninfo(CITUS, options="-csearch_path=joinfit_test")


@pytest.fixture
def shop(pg):
    pg.execute(SHOP)
    pg.execute("CREATE TABLE whole AS TABLE sales; ALTER TABLE whole ADD PRIMARY KEY (id)")
    pg.execute(SPREAD)


def local(query):
    return query.replace("sales", "whole")


@pytest.mark.parametrize(
    "query",
    [
        STAR,
        "SELECT y, temp, stars FROM sales JOIN weather USING (store, day)"
        " JOIN reviews USING (item)",
        "SELECT y, qty * price AS worth, kind FROM sales JOIN items USING (item)",
        "SELECT y, qty, people FROM sales LEFT JOIN cities ON city = 'city ' || store",
    ],
)
@pytest.mark.usefixtures("shop")
def test_the_workers_aggregate(pg, session, exact, monkeypatch, query):
    assert "sums on 6 shards" in exact(query)
    tasks, stream = [], Reader.stream

    def explained(reader, *statements):
        for each in (
            each for each in statements if '"sales"' in each.sql or "sales AS" in each.sql
        ):
            plan = type(each)(f"EXPLAIN (VERBOSE) {each.sql}", each.parameters, each.settings)
            lines = [row[0] for _, row in stream(reader, plan) if row]
            tasks.extend(line for line in lines if re.search(r"Query: .*sales_\d+", line))
        return stream(reader, *statements)

    monkeypatch.setattr(Reader, "stream", explained)
    spread, _ = moments_of(session, query, execution="database")
    assert tasks
    assert all("sum(" in task and "GROUP BY" in task for task in tasks)
    assert_same_parts(spread, moments_of(session, local(query), execution="client")[0])


@pytest.mark.parametrize(
    "options",
    [
        {"execution": "client"},
        {"model_type": "polynomial_reg", "execution": "database"},
        {"model_type": "polynomial_reg", "execution": "client"},
        {"model_type": "poisson_reg"},
        {"model_type": "decision_tree", "max_depth": 3},
        {"split_column": "qty", "eval_from": 8},
    ],
)
@pytest.mark.usefixtures("shop")
def test_a_stored_model_predicts_as_one_of_a_local_table(db, options):
    query = f"{STAR} ORDER BY s.y, s.id"
    options = {"model_type": "linear_reg", "label": "y"} | options
    expected = db.train(None, local(STAR), **options).predict(local(query))
    assert "SQL failed" not in db.train("m", STAR, **options).record.plan
    np.testing.assert_allclose(db.model("m").predict(query), expected, rtol=1e-3)


@pytest.mark.usefixtures("shop")
def test_the_workers_join_a_large_reference_table(exact, monkeypatch):
    monkeypatch.setattr(size_rules, "_LARGE_REFERENCE", 0)
    for join in ("JOIN", "LEFT JOIN"):
        plan = exact(f"SELECT y, qty, temp FROM sales {join} weather USING (store, day)")
        assert "every worker has weather" in plan
        assert "on 6 shards" in plan


@pytest.mark.usefixtures("shop")
def test_filters_that_leave_no_shard(exact):
    exact("SELECT y, qty FROM sales WHERE false UNION ALL SELECT y, item FROM sales")


@pytest.mark.usefixtures("shop")
def test_a_query_is_described_without_being_run(session):
    failing = "SELECT 1 / (id - id) AS y FROM sales"
    assert read_snapshot(session, lambda snapshot: describe(snapshot, failing))[0].name == "y"


@pytest.mark.usefixtures("shop")
def test_a_graph_is_loaded(pg, db):
    edges = "SELECT store, item FROM sales"
    model = db.train("g", edges, model_type="node_embedding", dim=4, steps=10, bipartite=False)
    ends = {end for edge in pg.execute(f"{edges} WHERE store IS NOT NULL") for end in edge}
    assert set(model.embeddings()[0]) == ends


@pytest.mark.usefixtures("shop")
def test_every_pass_sees_the_same_rows_beside_a_writer(pg, session, monkeypatch):
    join, stream = Join.of(pg, STAR), Reader.stream

    def after_a_write(reader, *statements):
        pg.execute("UPDATE sales SET y = y + 1 WHERE y > 0")
        return stream(reader, *statements)

    monkeypatch.setattr(Reader, "stream", after_a_write)
    monkeypatch.setattr(parallel, "LARGE_PARAMETER_BYTES", 0)  # a statement at a time
    monkeypatch.setattr(scans, "_SHARED_PAGES", 0)
    monkeypatch.setattr(cost, "_GROUP", 10**6)  # so that several small views are chosen
    with session.connection() as connection:
        connection.execute("SET citus.select_opens_transaction_block = off")
    moments, plan = moments_of(session, STAR, execution="database")
    assert int(re.search(r"sales: (\d+)", section(plan, "Times each table is read"))[1]) > 1
    assert_moments(moments, join)


@pytest.mark.parametrize("execution", ["database", "client"])
@pytest.mark.usefixtures("shop")
def test_a_worker_that_fails_fails_the_job(pg, dsn, execution):
    kill = """
        SELECT run_command_on_workers($$
            SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity
            WHERE state = 'idle in transaction' AND query LIKE '%sales%'$$)
    """
    with joinfit.connect(dsn, progress=At("summing the join", lambda: pg.execute(kill))) as db:
        with pytest.raises(joinfit.Error):
            train(db, STAR, "m", execution=execution)
        assert db.models() == []


@pytest.mark.usefixtures("shop")
def test_row_level_security(pg, dsn):
    with suppress(psycopg.errors.DuplicateObject):
        pg.execute("CREATE ROLE joinfit_test_reader LOGIN")
    for statement in (
        "GRANT USAGE ON SCHEMA joinfit_test TO joinfit_test_reader",
        "GRANT SELECT ON sales, items, stores, cities TO joinfit_test_reader",
        "ALTER TABLE sales ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY few ON sales USING (store < 9)",
    ):
        pg.execute(statement)
    own = make_conninfo(dsn, user="joinfit_test_reader", dbname=pg.info.dbname)
    with joinfit.connect(own) as db:
        model = train(db, STAR, execution="database")
        expected = train(db, f"{STAR} WHERE store < 9", execution="client")
        assert "on 6 shards" in model.record.plan
        assert model.record.counts == expected.record.counts


@pytest.mark.parametrize("number", range(SCHEMAS))
def test_random_queries(pg, session, monkeypatch, number):
    def allowing_refusals(*arguments, **options):
        moments, plan = moments_of(*arguments, **options)
        return moments, re.sub(r"SQL failed \(.*(join|not supported).*", "", plan)

    monkeypatch.setattr(test_differential, "moments_of", allowing_refusals)
    rng = Random(f"{SEED} {number}")
    schema = random_schema(rng)
    pg.execute(schema.script.encode())
    pg.execute("SET jit = off; SET citus.allow_unsafe_constraints = on")
    pg.execute("DELETE FROM t0 WHERE id IS NULL")
    pg.execute("SELECT create_distributed_table('t0', 'id', shard_count => 3)")
    for table in range(1, schema.tables):
        with suppress(psycopg.NotSupportedError):  # a partitioned table stays local
            pg.execute(f"SELECT create_reference_table('t{table}')")
    checked = 0
    while checked < QUERIES_PER_SCHEMA:
        with suppress(psycopg.Error):  # Citus refuses the query itself
            check_case(pg, session, schema, rng)
            checked += 1


@pytest.mark.usefixtures("shop")
def test_embeddings_as_features_and_scoring_in_sql(pg, db):
    edges = "SELECT item, store FROM sales"
    db.train("g", edges, model_type="node_embedding", bipartite=True, dim=3, steps=2)
    query = """SELECT y, qty, embedding FROM sales
               LEFT JOIN joinfit.embeddings('g') ON side = 'item' AND vertex = item::text"""
    model = train(db, query, "m")
    expected = np.sort(train(db, local(query)).predict(local(query)))
    assert np.sort(model.predict(query)) == pytest.approx(expected)
    scored = pg.execute(f"SELECT joinfit.predict('m', t.*) FROM ({query} OFFSET 0) t ORDER BY 1")
    assert [value for [value] in scored] == pytest.approx(expected)

"""`retrain` repeats a training on today's data, and puts no worse model into production."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.engine.record import Record
from joinfit.engine.retraining.promotion import reason_to_hold_back
from joinfit.errors import JobError, RegistryError

RIDGE = {"model_type": "linear_reg", "label": "y"}
GRAPH = {"dim": 8, "steps": 0, "threads": 1, "eval_fraction": 0.3}
SALES = """
SELECT setseed(0.5);
CREATE TABLE sales AS SELECT tenant, x, 3 * x + random() AS y
FROM (SELECT i % 5 AS tenant, random() AS x FROM generate_series(1, 2000) i) s;
CREATE TABLE edges AS SELECT a, b FROM generate_series(1, 150) a, generate_series(1, 150) b
WHERE a < b AND a % 5 = b % 5 AND random() < 0.5;
CREATE TABLE kinds AS SELECT v, v % 5 AS kind FROM generate_series(1, 150) v;
"""
TENANT = "current_setting('app.tenant', true)::int"
REWIRE = "UPDATE edges SET b = 1 + random() * 149"


@pytest.fixture(autouse=True)
def _sales(pg):
    pg.execute(SALES)


@pytest.mark.parametrize(
    ("query", "options", "damage"),
    [
        ("SELECT x, y FROM sales", RIDGE, "UPDATE sales SET x = NULL"),
        ("SELECT x, y FROM sales", RIDGE, "UPDATE sales SET y = 0.1"),
        (
            "SELECT x, y FROM sales",
            {"model_type": "boosted_trees", "label": "y", "trees": 30},
            "UPDATE sales SET y = 7",
        ),
        (
            "SELECT x, y > 2 AS y FROM sales",
            {"model_type": "logistic_reg", "label": "y"},
            "UPDATE sales SET x = random()",
        ),
        ("TABLE edges", {"model_type": "node_embedding", **GRAPH}, REWIRE),
        (
            "TABLE edges",
            {"model_type": "node_classifier", "labels": "TABLE kinds", **GRAPH},
            "UPDATE kinds SET kind = floor(random() * 5)",
        ),
    ],
)
def test_a_much_worse_version_is_stored_but_not_made_current(
    db, pg, new_worker, query, options, damage
):
    db.train("m", query, **options)
    new_worker()
    db.wait(db.retrain("m"))
    pg.execute(damage)
    both_figures = r"version 3 .* not made current: its .* version's \w+ is [0-9.]+ over a baseline"
    with pytest.raises(JobError, match=both_figures):
        db.wait(db.retrain("m"))
    assert [version[:2] for version in db.versions("m")] == [(1, False), (2, True), (3, False)]
    [(status, attempts, error)] = pg.execute(
        "SELECT status, attempts, error FROM joinfit.jobs WHERE id = 2"
    )
    assert (status, attempts) == ("failed", 1)
    pg.execute(error.partition("anyway: ")[2])
    assert db.model("m").version == 3


def test_rollback_passes_over_a_version_that_was_held_back(db, pg, new_worker):
    db.train("m", "SELECT x, y FROM sales", **RIDGE)
    new_worker()
    pg.execute("UPDATE sales SET x = random()")
    with pytest.raises(JobError):
        db.wait(db.retrain("m"))
    assert db.train("m", "SELECT x, y FROM sales", replace=True, **RIDGE).version == 3
    assert db.rollback("m") == 1
    assert [db.rollback("m", 2), db.rollback("m", 3), db.rollback("m")] == [2, 3, 2]


@pytest.mark.parametrize(
    ("before", "after", "is_held_back"),
    [(0.8, 0.41, False), (0.8, 0.39, True), (0.8, float("nan"), True), (0.001, -0.5, False)],
)
def test_half_of_a_real_gain_must_be_kept(before, after, is_held_back):
    current, new = (Record(metrics={"r2": r2, "rows": 500}) for r2 in (before, after))
    assert bool(reason_to_hold_back(current, new)) == is_held_back


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ("sales", RIDGE, "r2 is 0.* only 12 rows in place of 2,000"),
        ("sales", {"model_type": "kmeans", "clusters": 3}, "only 12 rows"),
        ("edges", {"model_type": "node_embedding", **GRAPH, "eval_fraction": 0}, "only 12 edges"),
    ],
)
def test_a_nearly_empty_feed_is_held_back(db, pg, new_worker, table, options, cause):
    db.train("m", f"TABLE {table}", **options)
    pg.execute(f"DELETE FROM {table} WHERE ctid > '(0,12)'")
    new_worker()
    with pytest.raises(JobError, match=f"not made current: .*{cause}"):
        db.wait(db.retrain("m"))
    assert db.model("m").version == 1


def test_far_fewer_rows_will_do_if_held_out_rows_vouch_for_them(db, pg, new_worker):
    db.train("m", "TABLE sales", eval_fraction=0.3, **RIDGE)
    pg.execute("DELETE FROM sales WHERE ctid > '(1,0)'")
    new_worker()
    db.wait(db.retrain("m"))
    assert db.model("m").version == 2


@pytest.mark.parametrize(
    "options", [{"model_type": "pca", "components": 2}, {"model_type": "kmeans", "clusters": 4}]
)
def test_columns_that_became_constant_count_as_unexplained(db, pg, new_worker, options):
    pg.execute("ALTER TABLE sales ADD flag int DEFAULT 0, ADD kind text")
    pg.execute("UPDATE sales SET kind = (x > 0.5)::text")
    db.train("m", "TABLE sales", **options)
    new_worker()
    db.wait(db.retrain("m"))
    pg.execute("UPDATE sales SET x = NULL, y = 3, kind = 'unknown'")
    with pytest.raises(JobError, match="3 of the 4 columns that varied are now constant or NULL"):
        db.wait(db.retrain("m"))
    assert db.model("m").version == 2


def test_the_trained_columns_are_kept_however_often_the_table_grows(db, pg, new_worker):
    features = [row.feature for row in db.train("m", "TABLE sales", **RIDGE).weights()]
    new_worker()
    queries = []
    for column in ("net", '"Gross %"'):
        pg.execute(f"ALTER TABLE sales ADD {column} float8; UPDATE sales SET {column} = y")
        db.wait(db.retrain("m"))
        assert [row.feature for row in db.model("m").weights()] == features
        queries.append(db.model("m").record.query)
    assert queries == ['SELECT "tenant", x, y FROM (\nTABLE sales\n) q'] * 2


def test_a_graph_models_queries_may_grow(db, pg, new_worker):
    first = db.train(
        "m", "TABLE edges", model_type="node_classifier", labels="TABLE kinds", **GRAPH
    )
    pg.execute("ALTER TABLE edges ADD note text; ALTER TABLE kinds ADD note text")
    new_worker()
    db.wait(db.retrain("m"))
    assert db.model("m").record.counts == first.record.counts


def assert_refused(db, pg, cause):
    with pytest.raises(RegistryError, match=f"cannot be retrained.* with {cause}"):
        db.retrain("m")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
        pg.execute("SELECT joinfit.retrain('m')")
    assert db.jobs() == []


@pytest.mark.parametrize(
    ("set_up", "query", "cause"),
    [
        ("CREATE TEMP TABLE sales AS TABLE sales", "TABLE sales", "the temporary table sales"),
        (
            "CREATE TEMP TABLE t AS TABLE sales; CREATE VIEW v AS TABLE t",
            "TABLE v",
            "the temporary table t and the temporary view v",
        ),
        (
            """CREATE TEMP TABLE t AS TABLE sales;
            CREATE FUNCTION f() RETURNS SETOF sales LANGUAGE plpgsql
            AS 'BEGIN RETURN QUERY SELECT * FROM t; END'""",
            "SELECT * FROM f()",
            "the temporary table t",
        ),
        ("", f"SELECT * FROM sales WHERE tenant = {TENANT}", "the session's setting app.tenant"),
        (
            f"CREATE VIEW v AS SELECT * FROM sales WHERE tenant = {TENANT}",
            "TABLE v",
            "the session's setting app.tenant",
        ),
        (
            f"""CREATE FUNCTION inner_one() RETURNS int LANGUAGE sql STABLE RETURN {TENANT};
            CREATE FUNCTION "Outer"() RETURNS int LANGUAGE plpgsql STABLE
            AS 'BEGIN RETURN inner_one(); END';
            CREATE VIEW v AS SELECT * FROM sales WHERE tenant = "Outer"()""",
            "TABLE v",
            "the session's setting app.tenant",
        ),
        (
            "",
            "SELECT * FROM sales WHERE tenant = current_setting('app.' || 'tenant')::int",
            "a setting whose name is computed",
        ),
    ],
)
def test_what_only_the_session_had_is_refused(db, pg, set_up, query, cause):
    db.execute(f"SET app.tenant = 1; {set_up}")
    db.train("m", query, **RIDGE)
    assert_refused(db, pg, cause)


def test_a_setting_that_a_policy_read_is_refused(db, pg, new_role):
    db.migrate()
    pg.execute(f"""GRANT SELECT ON sales TO PUBLIC; ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON sales USING (tenant = {TENANT})""")
    with joinfit.connect(make_conninfo(new_role()[1], options="-capp.tenant=1")) as tenant:
        tenant.train("m", "TABLE sales", **RIDGE)
        assert_refused(tenant, pg, "the session's setting app.tenant")


def test_a_graph_models_temporary_labels_are_refused(db, pg):
    db.execute("CREATE TEMP TABLE known AS TABLE kinds")
    db.train("m", "TABLE edges", model_type="node_classifier", labels="TABLE known", **GRAPH)
    assert_refused(db, pg, "the temporary table known")


def test_python_code_is_refused_even_under_the_name_of_a_built_in(db, pg):
    def poisson(score, y):
        return (score - y) ** 2 / 2, score - y

    poisson.__qualname__ = "poisson"
    model = db.train(None, "TABLE sales", model_type="poisson_reg", label="y", loss=poisson)
    db.store("m", model)
    assert_refused(db, pg, "Python code as its loss")


def test_what_the_query_did_not_read_or_a_worker_has_too_is_no_obstacle(dsn, pg, new_worker):
    pg.execute(f"ALTER DATABASE {pg.info.dbname} SET app.tenant = 2")
    with joinfit.connect(dsn) as db:
        db.execute("SET app.other = 1; CREATE TEMP TABLE x (); CREATE TEMP TABLE sales ()")
        db.train("m", f"SELECT x, y FROM public.sales WHERE tenant = {TENANT}", **RIDGE)
        new_worker()
        db.wait(db.retrain("m"))
        assert [version.counts["rows"] for version in db.versions("m")] == [400, 400]


@pytest.mark.parametrize(
    "call",
    [
        "predict({}, s.*) FROM sales s",
        "weights({})",
        "embeddings({})",
        "nearest({}, 1)",
        "predict_vertices({})",
        "retrain({})",
        "drop({})",
        "share({}, 'public')",
    ],
)
def test_a_name_in_another_case_is_suggested(db, pg, call):
    db.execute(
        "CREATE MODEL Churn_Model OPTIONS (model_type = 'linear_reg', label = 'y') AS TABLE sales"
    )
    with pytest.raises(psycopg.errors.UndefinedObject, match="did you mean 'churn_model'"):
        pg.execute(f"SELECT joinfit.{call}".format("'Churn_Model'"))
    for use in (db.model, db.versions, db.retrain, db.drop):
        with pytest.raises(RegistryError, match="did you mean 'churn_model'"):
            use("CHURN_MODEL")

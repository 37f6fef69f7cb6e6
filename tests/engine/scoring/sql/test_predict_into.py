from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from numpy.testing import assert_allclose

import joinfit
from joinfit.errors import OptionError, QueryError
from tests.engine.join.watching import wait_for

QUERY = "SELECT id, noise + price AS label, price FROM sale"
FEW = f"{QUERY} WHERE id <= 5 ORDER BY id"
FAILING = "SELECT id, 1.0 / (id - 300) AS price FROM sale"


@pytest.fixture
def model(db, pg):
    pg.execute("DROP SCHEMA IF EXISTS out CASCADE; CREATE SCHEMA out")
    return db.train("it's", QUERY, model_type="linear_reg", id_columns="id", replace=True)


def rows(pg, table="out.scores"):
    return pg.execute(f"SELECT * FROM {table} ORDER BY 1".encode()).fetchall()


def test_create_and_append(model, pg):
    table = 'OUT."My ""Scores"" %s"'
    assert model.predict_into(table, FEW) == 5
    ids, scores, names, versions = zip(*rows(pg, table), strict=True)
    assert (ids, {*names}, {*versions}) == ((1, 2, 3, 4, 5), {"it's"}, {model.version})
    assert_allclose(scores, model.predict(FEW))
    with pytest.raises(QueryError, match="exists"):
        model.predict_into(table, FEW)
    assert model.predict_into(table, QUERY, "append") == 600
    assert len(rows(pg, table)) == 605


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("extra", ["", "CREATE INDEX ON out.scores (id)"])
def test_a_failure_changes_nothing(model, pg, mode, extra):
    model.predict_into("out.scores", FEW, mode)
    pg.execute(extra)
    before = rows(pg)
    with pytest.raises(QueryError, match="division by zero"):
        model.predict_into("out.scores", FAILING, mode)
    assert rows(pg) == before
    assert pg.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'out'").fetchone() == (1,)


@pytest.mark.parametrize(
    ("extra", "kept"),
    [
        ("CREATE VIEW out.v AS TABLE out.scores", "SELECT count(*) = 3 FROM out.v"),
        (
            "GRANT SELECT ON out.scores TO PUBLIC",
            "SELECT has_table_privilege('public', 'out.scores', 'SELECT')",
        ),
        ("CREATE UNIQUE INDEX i ON out.scores (id)", "SELECT to_regclass('out.i') IS NOT NULL"),
        (
            "COMMENT ON TABLE out.scores IS 'c'",
            "SELECT obj_description('out.scores'::regclass) = 'c'",
        ),
    ],
)
def test_replace_keeps_what_hangs_on_the_table_and_may_read_it(model, pg, extra, kept):
    model.predict_into("out.scores", FEW)
    pg.execute(extra)
    query = "SELECT id, prediction AS price FROM out.scores WHERE id <= 3"
    assert model.predict_into("out.scores", query, "replace") == 3
    assert pg.execute(kept).fetchone() == (True,)


def test_replace_changes_the_columns_of_a_bare_table_only(model, pg):
    model.predict_into("out.scores", FEW)
    model.predict_into("out.scores", FEW, "replace", id_columns=["label", "id"])
    assert len(rows(pg)[0]) == 5
    pg.execute("CREATE VIEW out.v AS TABLE out.scores")
    with pytest.raises(QueryError, match='no column "price"'):
        model.predict_into("out.scores", FEW, "replace", id_columns=["price"])


@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize(
    ("extra", "query", "ids"),
    [
        ("", QUERY, ["id"]),
        ("CREATE INDEX ON out.scores (id)", QUERY, ["id"]),
        ("", QUERY, ["label", "id"]),
        ("", "SELECT id::text, price FROM sale", ["id"]),
    ],
    ids=["bare", "indexed", "another column", "another type"],
)
def test_an_older_snapshot_reads_the_old_scores(model, pg, isolation, extra, query, ids):
    model.predict_into("out.scores", FEW)
    pg.execute(extra)
    scores = "SELECT prediction FROM out.scores ORDER BY 1"
    before = pg.execute(scores).fetchall()
    with pg.transaction():
        pg.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}; SELECT 1")
        model.predict_into("out.scores", query, "replace", id_columns=ids)
        assert pg.execute(scores).fetchall() == before
    assert pg.execute(f"SELECT count({ids[0]}) FROM out.scores").fetchone() == (600,)


@pytest.mark.parametrize("exists", [False, True])
def test_concurrent_replacements_take_turns(model, pg, dsn, exists):
    if exists:
        model.predict_into("out.scores", FEW)
    held_up = f"{QUERY} WHERE pg_advisory_xact_lock_shared(1)::text = ''"

    def replace(table):
        with joinfit.connect(dsn) as db:
            db.execute("SET default_transaction_isolation = serializable")
            db.execute("SET search_path = out, public")
            return db.model(model.name).predict_into(table, held_up, "replace")

    with ThreadPoolExecutor() as pool, psycopg.connect(dsn) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(1)")
        writers = [pool.submit(replace, table) for table in ("out.scores", "scores", "Scores")]
        wait_for(pg, "(SELECT count(*) FROM pg_locks WHERE NOT granted) = 3")
        gate.commit()
        assert [writer.result() for writer in writers] == [600] * 3
    assert len(rows(pg)) == 600


def test_replace_does_not_cascade(model, pg):
    model.predict_into("out.scores", FEW)
    pg.execute(
        "ALTER TABLE out.scores ADD PRIMARY KEY (id);"
        " CREATE TABLE out.note (id int REFERENCES out.scores ON DELETE CASCADE);"
        " INSERT INTO out.note VALUES (1)"
    )
    with pytest.raises(QueryError, match="foreign key"):
        model.predict_into("out.scores", FEW, "replace")
    assert rows(pg, "out.note") == [(1,)]


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        ("out.a; SELECT 1", {}, "not a valid identifier"),
        ("out.a", {"mode": "overwrite"}, "unknown mode"),
        ("out.a", {"id_columns": ["di"]}, "no column 'di'"),
        ("out.whole", {"mode": "append"}, "would round"),
    ],
)
def test_refusals(model, pg, table, options, words):
    pg.execute(
        "CREATE TABLE out.whole (id int, prediction int, model_name text, model_version int)"
    )
    with pytest.raises(joinfit.Error, match=words):
        model.predict_into(table, FEW, **options)


def test_an_id_cannot_take_a_results_name(model):
    with pytest.raises(OptionError, match="name of a result"):
        model.to_sql("SELECT 1 AS prediction, 1 AS price", id_columns=["prediction"])

import subprocess
import sys

import pytest

import joinfit
from joinfit.engine.options import Option
from joinfit.engine.progress import Progress
from joinfit.errors import ModelExists, OptionError, QueryError, RegistryError, StatementError
from tests.toy import ROOT, Mean

pytestmark = pytest.mark.usefixtures("toy_model_types")

CREATE = "CREATE MODEL m OPTIONS (model_type = 'mean') AS"


def test_train_without_storing(db, pg):
    model = db.train(None, "SELECT 2 AS y; -- two", MODEL_TYPE="Mean")
    assert (model.mean, model.name, model.record.query) == (2, None, "SELECT 2 AS y")
    assert db.explain("SELECT 2 AS y", model_type="mean") == "the mean of SELECT 2 AS y"
    assert db.models() == []
    assert pg.execute("SELECT to_regnamespace('joinfit')").fetchone() == (None,)


def test_store_replace_list_and_drop(db):
    assert db.train("My model", "SELECT 1 AS y", model_type="mean").version == 1
    with pytest.raises(ModelExists, match="replace=True"):
        db.train("My model", "SELECT 1 / 0 AS y", model_type="mean")
    assert db.train("My model", "SELECT 2 AS y", model_type="mean", replace=True).version == 2
    assert db.model("My model").mean == 2
    assert [model[:4] for model in db.models()] == [("My model", "postgres", 2, "mean")]
    with pytest.raises(RegistryError, match="did you mean 'My model'"):
        db.model("my model")
    db.drop("My model")
    db.drop("My model", if_exists=True)
    with pytest.raises(RegistryError, match="there is no model"):
        db.drop("My model")


@pytest.mark.parametrize("name", ["", "a\0b", "x" * 256, 7])
def test_a_bad_name_is_refused(db, name):
    with pytest.raises(RegistryError, match="printable characters"):
        db.train(name, "SELECT 1 AS y", model_type="mean")


def test_the_model_type_is_required_and_suggested(db):
    with pytest.raises(OptionError, match="model_type is required"):
        db.train(None, "SELECT 1")
    with pytest.raises(OptionError, match="did you mean 'linear_reg'"):
        db.train(None, "SELECT 1", model_type="linear_regression")
    with pytest.raises(OptionError, match="choose from adaboost, boosted_trees"):
        db.train(None, "SELECT 1", model_type="xgboost")


def test_code_given_as_an_option_is_stored_by_name(db, monkeypatch):
    monkeypatch.setattr(Mean, "OPTIONS", (Option("loss", "python"),))
    db.train("m", "SELECT 1 AS y", model_type="mean", loss=abs)
    assert db.model("m").record.options["loss"] == "abs"
    with pytest.raises(OptionError, match="given from Python"):
        db.train(None, "SELECT 1 AS y", model_type="mean", loss="os.system")


def test_execute_returns_the_last_result(db):
    assert db.execute("-- nothing") is None
    assert db.execute("CREATE TABLE t AS SELECT 3 AS y") is None
    assert db.execute("SELECT 1; SELECT y, '100%s' FROM t") == [(3, "100%s")]
    assert db.execute(f"EXPLAIN {CREATE} TABLE t") == "the mean of TABLE t"
    assert db.execute("EXPLAIN TABLE t")[0][0].startswith("Seq Scan")
    assert db.models() == []
    assert db.execute(f"{CREATE} TABLE t").mean == 3
    assert db.execute(CREATE.replace(" m ", " IF NOT EXISTS m ") + " SELECT 4 AS y") is None
    assert db.model("m").mean == 3
    assert db.execute("DROP MODEL M; DROP MODEL IF EXISTS m") is None
    assert db.models() == []


def test_settings_and_temporary_tables_reach_training(db):
    db.execute("CREATE TEMP TABLE t AS SELECT 5 AS x; SET my.factor = 2")
    query = "SELECT x * current_setting('my.factor')::int AS y FROM t"
    assert db.execute(f"{CREATE} {query}").mean == 10


def test_a_model_inside_a_transaction_is_refused_and_the_script_rolled_back(db):
    with pytest.raises(StatementError, match="COMMIT first") as caught:
        db.execute(f"BEGIN;\nCREATE TABLE t AS SELECT 1 AS y;\n{CREATE} TABLE t;\nCOMMIT")
    assert caught.value.line == 3
    assert db.execute("SELECT to_regclass('t')") == [(None,)]


def test_the_callers_own_transaction_survives_a_refusal(db, pg):
    db.train("m", "SELECT 1 AS y", model_type="mean")
    db.execute("BEGIN; CREATE TABLE t AS SELECT 1 AS y")
    with pytest.raises(StatementError, match="COMMIT first"):
        db.train(None, "TABLE t", model_type="mean")
    assert db.model("m").mean == 1
    db.execute("COMMIT")
    assert pg.execute("TABLE t").fetchall() == [(1,)]


def test_a_slip_late_in_a_script_stops_it_before_it_starts(db):
    with pytest.raises(OptionError, match="did you mean 'note'"):
        db.execute(
            "CREATE TABLE t (); CREATE MODEL m OPTIONS (model_type='mean', not='') AS TABLE t"
        )
    assert db.execute("SELECT to_regclass('t')") == [(None,)]


def test_a_query_cannot_write(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS y")
    for query in ("DELETE FROM t RETURNING y", "WITH d AS (DELETE FROM t RETURNING y) TABLE d"):
        with pytest.raises(QueryError):
            db.train(None, query, model_type="mean")
    assert db.execute("TABLE t") == [(1,)]


def test_progress_hears_of_stages_and_of_the_servers_notices(dsn):
    class Heard(Progress, list):
        def stage(self, name, total=None):
            self.append(name)

        notice = stage

    heard = Heard()
    with joinfit.connect(dsn, progress=heard) as db:
        db.execute(f"DO $$ BEGIN RAISE NOTICE 'hello'; END $$; {CREATE} SELECT 1 AS y")
    assert heard == ["hello", "read", "storing the model"]


def test_nothing_heavy_is_imported_before_it_is_needed(db, dsn):
    db.migrate()
    program = """if True:
        import sys, joinfit, joinfit.engine.cli.main
        assert not {"numpy", "psycopg"} & set(sys.modules)
        from joinfit.engine.model_types import MODEL_TYPES, ModelType
        MODEL_TYPES["mean"] = ModelType("tests.toy:Mean")
        with joinfit.connect(sys.argv[1]) as db:
            db.train(None, "SELECT 1 AS y", model_type="mean")
            db.train("m", "SELECT 1 AS y", model_type="mean")
            db.model("m")
        assert not {"sqlalchemy", "alembic", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program, dsn], check=True, cwd=ROOT)

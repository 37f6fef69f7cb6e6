"""One registry, and several ordinary roles that must not get in one another's way."""

import json
import pickle
import time
from types import SimpleNamespace

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from benchmarks.link import link_to
from joinfit.engine.worker import queue
from joinfit.errors import DataError, JobError, QueryError, RegistryError
from tests.workers import model

pytestmark = pytest.mark.usefixtures("toy_model_types")

LINE = "SELECT x, 2 * x AS y FROM generate_series(1, 9) x"
# Every column but the metrics and the parameters is that of the model's first version.
NEXT_VERSION = """
WITH m AS (UPDATE joinfit.model SET current_version = current_version + 1 WHERE name = 'odd'
           RETURNING id, current_version)
INSERT INTO joinfit.model_version (model_id, version, format, search_path, time_zone, model_type,
    query, plan, options, counts, notices, timings, metrics, parameters)
SELECT m.id, m.current_version, format, search_path, time_zone, model_type,
    query, plan, options, counts, notices, timings, %s, '{}'
FROM m JOIN joinfit.model_version ON model_id = m.id AND version = 1
"""


def test_levels_are_looked_up_by_index_and_only_where_shared(db, new_role):
    (reader, reader_dsn), (_, other_dsn) = new_role(), new_role()
    rows = "SELECT sin(i) AS label, 'n' || i AS item FROM generate_series(1, 20000) i"
    weights = db.train("m", rows, model_type="linear_reg", l2_reg=0.01).weights()
    db.migrate("public")
    db.share("m", reader)
    [(version,)] = db.execute("SELECT joinfit._version_id('m')")
    reads = "SELECT pg_stat_get_xact_tuples_returned('joinfit.model_weight_block_by_key'::regclass)"
    for dsn, expected in ((reader_dsn, [weights[7000].weight]), (other_dsn, None)):
        with psycopg.connect(dsn) as pg:
            found = pg.execute(
                "SELECT joinfit._paged(%s, 2, %s)", (version, weights[7000].category)
            )
            assert found.fetchall() == [(expected,)]
            assert not expected or pg.execute(reads).fetchall() == [(1,)]
            listed = pg.execute("SELECT count(*) FROM joinfit.model_weight").fetchall()
            assert listed == [(len(weights) if expected else 0,)]


def test_migrating_again_opens_the_registry_to_nobody_new(cli, db, new_role):
    (chosen, chosen_dsn), (_, other_dsn) = new_role(), new_role()
    db.execute(model("m"))
    assert 'TO "public"' in cli("migrate", "--sql")[1]
    db.migrate(chosen)
    assert "GRANT" not in cli("migrate", "--sql")[1]
    assert cli("migrate")[1].endswith(f"stored by: {chosen}\n")
    db.migrate()
    assert "may not use" in cli("models", "--dsn", other_dsn)[2]
    assert "that is for postgres" in cli("migrate", "--grant", "public", "--dsn", chosen_dsn)[2]


def test_a_shared_model_cannot_break_its_readers(cli, db, new_role):
    db.migrate()
    (_, dsn), (_, readers_dsn) = new_role(), new_role()
    with (
        joinfit.connect(dsn) as owner,
        joinfit.connect(readers_dsn) as reader,
        psycopg.connect(dsn, autocommit=True) as writer,
    ):
        own = reader.train("own", LINE, model_type="linear_reg", label="y")
        owner.store("odd", own)
        owner.share("odd", "public")
        for value, listed in [
            ("9" * 5000, None),
            ("1e9999", None),
            (f"{'9' * 400}.5", None),
            ("9" * 50, 1e50),
            (f'"{"x" * 9000}"', "x" * 9000),
            ("[" * 90 + "]" * 90, json.loads("[" * 8 + "null" + "]" * 8)),
            ('[1, {"a": []}]', [1, {"a": []}]),
        ]:
            writer.execute(NEXT_VERSION, (f'{{"r2": {value}, "rows": 1, "on": {value}}}',))
            models = reader.models()
            assert models[1].metrics == own.metrics
            assert models[0].metrics["r2"] == listed
            assert reader.versions("odd")[-1].metrics == models[0].metrics
            assert models.to_pandas().shape == models.to_polars().shape == (2, 6)
            assert len(cli("models", "--dsn", readers_dsn)[1]) < 2000
            assert len(json.loads(cli("models", "--json", "--dsn", readers_dsn)[1])) == 2
            with pytest.raises(RegistryError, match="'odd' is damaged"):
                reader.model("odd").predict(LINE)
        for value in ("[" * 1500 + "]" * 1500, f"[{'1e99999, ' * 700}1]"):
            with pytest.raises(psycopg.errors.CheckViolation):
                writer.execute(NEXT_VERSION, (f'{{"r2": {value}}}',))
        with pytest.raises(RegistryError, match="did you mean 'own'"):
            reader.model("owm")


def test_a_small_model_loads_in_three_round_trips(db, dsn):
    db.execute(model("m"))
    trips = []
    for loads in (0, 1):
        with link_to(dsn, 0.005) as link, joinfit.connect(link.dsn) as far:
            assert [far.model("m").mean for _ in range(loads)] == [1] * loads
        trips.append(link.round_trips)
    assert trips[1] - trips[0] <= 3


def test_loading_leaves_the_users_transaction_as_it_was(db):
    db.execute(model("m"))
    db.execute("BEGIN; CREATE TABLE kept AS SELECT 7")
    with pytest.raises(RegistryError, match="no model 'n'"):
        db.model("n")
    assert db.model("m").mean == 1
    assert db.execute("COMMIT; TABLE kept") == [(7,)]


def test_a_teams_model_is_neither_shadowed_nor_dropped_by_mistake(db, pg, new_role):
    db.migrate()
    (team, teams_dsn), (member, dsn) = new_role(), new_role()
    pg.execute(f'GRANT "{team}" TO "{member}"')
    with joinfit.connect(teams_dsn) as teams, joinfit.connect(dsn) as own:
        stored = teams.execute(model("m"))
        with pytest.raises(RegistryError, match=f"already means the model 'm' of role {team}"):
            own.store(f"{team}.m", stored, replace=True)
        for name in ("m", f"{team}.m"):
            with pytest.raises(RegistryError, match=f"'m' belongs to role {team}"):
                own.drop(name)
        own.store("v1.2", stored)
        assert own.execute("SELECT joinfit.drop('v1.2'), joinfit.drop('m', true)") == [
            (True, False)
        ]
        assert [listed[:2] for listed in own.models()] == [("m", team)]


def test_retrain_reads_dates_as_training_did(db, new_worker):
    db.execute("SET DateStyle = 'ISO, DMY'")
    db.execute(model("m", "SELECT extract(month FROM date '01/06/2024') AS y"))
    db.execute("SET DateStyle = 'ISO, MDY'")
    new_worker()
    db.wait(db.retrain("m"))
    assert (db.model("m").version, db.model("m").mean) == (2, 6)


def test_slips_are_named(db, tmp_path):
    stored = db.execute(model("m"))
    stored.record.weights.clear()
    db.store("vectors", stored)
    with pytest.raises(QueryError, match="is a graph model, and has no weights"):
        db.execute("SELECT * FROM joinfit.weights('vectors')")
    with pytest.raises(DataError, match="one column named 'a'"):
        db.execute("SELECT 1 AS a, 2 AS a").to_polars()
    with pytest.raises(TypeError, match="export_model"):
        pickle.dumps(stored)
    db.export_model("m", tmp_path / "m")
    with pytest.raises(RegistryError, match="a model's name is"):
        db.import_model(tmp_path / "m", "", replace=True)
    job = db.submit("SELECT 1")
    assert db.cancel(job)
    assert db.job(job).progress is None


def test_each_look_at_an_awaited_job_is_one_round_trip(db, dsn, monkeypatch):
    job = db.submit("SELECT 1")
    pauses = []

    def pause(seconds):
        pauses.append(link.round_trips)
        if len(pauses) == 4:
            db.cancel(job)

    monkeypatch.setattr(queue, "time", SimpleNamespace(sleep=pause, monotonic=time.monotonic))
    with link_to(dsn) as link, joinfit.connect(link.dsn) as far, pytest.raises(JobError):
        far.wait(job)
    assert pauses[-1] - pauses[0] == 3


def test_a_database_that_is_not_in_unicode_stores_models_and_plans(pg, dsn, new_worker):
    pg.execute("CREATE DATABASE western ENCODING WIN1252 LOCALE 'C' TEMPLATE template0")
    dsn = make_conninfo(dsn, dbname="western")
    query = "SELECT x % 2 AS y, 'é' || x % 2 AS c FROM t"
    create = f"CREATE MODEL café OPTIONS (model_type = 'linear_reg', label = 'y') AS {query}"
    with joinfit.connect(dsn) as db:
        db.execute("CREATE TABLE t AS SELECT generate_series(1, 20) x")
        job = db.submit(f"EXPLAIN {create}; {create}")
        new_worker(dsn=dsn)
        assert "`- t" in db.wait(job).output
        assert [weight.category for weight in db.model("café").weights()] == [None, "é0", "é1"]

"""What the first release stored must open whole, and score as it did.

The dump, the files and the expected answers were all written by that release. Never write them
again with a later one.
"""

import json

import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.errors import OptionError, RegistryError
from tests.engine.registry.released import models
from tests.engine.registry.released.restoring import FOLDER, restore

EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())


def assert_close(found, expected, tolerance, place):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for key in expected:
            assert_close(found[key], expected[key], tolerance, f"{place} {key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, tolerance, place)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance), place
    else:
        assert found == expected, place


def assert_answers_as_released(db, name):
    tolerance = 1e-5 if name in models.GRAPH_MODELS else 1e-10  # vectors are float32
    assert_close(models.answers(db, name), EXPECTED[name], tolerance, name)


@pytest.fixture(scope="module")
def upgraded(new_database):
    """The DSN of the dump, restored and then upgraded by its owner's first use."""
    dsn = restore(new_database())
    with joinfit.connect(dsn) as db:
        assert {model.name for model in db.models()} == EXPECTED.keys()
    return dsn


def connect(dsn, role):
    return joinfit.connect(make_conninfo(dsn, user=role))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_answers_as_it_did(upgraded, name):
    with connect(upgraded, models.AUTHOR) as db:
        assert_answers_as_released(db, name)


def test_the_files_answer_as_they_did(dsn):
    with joinfit.connect(restore(dsn)) as db:
        db.execute("DROP SCHEMA joinfit CASCADE")
        for name in EXPECTED:
            db.import_model(FOLDER / f"{name}.joinfit")
            assert_answers_as_released(db, name)
        db.import_model(FOLDER / "line_for_scoring.joinfit", replace=True)
        assert_answers_as_released(db, "line")


def test_shares_are_kept(upgraded):
    with connect(upgraded, models.COLLEAGUE) as db:
        assert_answers_as_released(db, "friends")
        assert db.model("line").record.query == models.NUMBER
    with connect(upgraded, models.READER) as db:
        for name in EXPECTED.keys() - {"friends", "stock", "neighbours"}:
            assert_answers_as_released(db, name)
        assert db.model("line").record.query == ""
        with pytest.raises(OptionError, match="needs the graph's edges"):
            db.model("friends").recommend(1)
        with pytest.raises(RegistryError, match="only its owner"):
            db.rollback("line")


def test_versions_and_jobs_are_kept(dsn, new_worker):
    with joinfit.connect(restore(dsn)) as db:
        db.migrate()
    with connect(dsn, models.AUTHOR) as db:
        assert [version[:2] for version in db.versions("line")] == [(1, True), (2, False)]
        assert db.model("line").retune(l2_reg=9).weights() == [
            (*row[:2], pytest.approx(row[2])) for row in db.model("line", 2).weights()
        ]
        assert {job.id: job.status for job in db.jobs()} == {1: "cancelled", 2: "queued"}
        new_worker(dsn=make_conninfo(dsn, user=models.AUTHOR))
        assert db.wait(2).status == "done"
        assert db.model("tree").version == 2


def test_retrain_keeps_a_released_models_columns(dsn, pg, new_worker):
    with joinfit.connect(restore(dsn)) as db:
        db.migrate()
    [(view,)] = pg.execute("SELECT pg_get_viewdef('amounts')")
    pg.execute(f"CREATE OR REPLACE VIEW amounts AS SELECT *, y AS net FROM ({view[:-1]}) q")
    with connect(dsn, models.AUTHOR) as db:
        db.cancel(2)
        new_worker(dsn=make_conninfo(dsn, user=models.AUTHOR))
        for name in ("line", "grouped"):
            before = db.model(name)
            db.wait(db.retrain(name))
            after = db.model(name)
            assert after.version > before.version
            assert {row[0] for row in after.weights()} == {row[0] for row in before.weights()}

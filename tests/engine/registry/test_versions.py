"""A model's versions, and the versions of the schema."""

import datetime
import json

import pytest

import joinfit
from joinfit.engine.model_types import MODEL_TYPES
from joinfit.engine.statements.parser import parse_script
from joinfit.engine.trainer import TrainingRequest
from joinfit.errors import QueryError, RegistryError
from joinfit.migrations import HEAD
from tests.engine.registry.test_registry import TEXTS, row_counts
from tests.workers import model

pytestmark = pytest.mark.usefixtures("toy_model_types")


def test_rollback_and_prune(db, pg):
    for y in range(1, 6):
        db.execute(model("m", f"SELECT {y} AS y"))
    assert (db.rollback("m"), db.rollback("m"), db.model("m").mean) == (4, 3, 3)
    assert db.prune("m", keep=1) == 3
    assert [version[:2] for version in db.versions("m")] == [(3, True), (5, False)]
    assert row_counts(pg) == [1, 2, 2, 2, 2]
    for attempt, message in [
        (lambda: db.rollback("m"), "no version before 3"),
        (lambda: db.rollback("m", 4), "no version 4"),
        (lambda: db.model("m", 4), "no version 4"),
        (lambda: db.prune("m", -1), "number of versions"),
        (lambda: db.versions("mm"), "did you mean 'm'"),
    ]:
        with pytest.raises(RegistryError, match=message):
            attempt()
    assert db.store("m", db.model("m"), replace=True).version == 6  # no number is used twice
    assert db.execute("SELECT joinfit.rollback('m', 5), joinfit.prune('m', 0)") == [(5, 2)]
    assert db.model("m").mean == 5


def test_a_stored_statement_means_what_was_given(db, pg):
    db.migrate()
    given = [
        ("mean", {"note": text, "columns": TEXTS, "extra": "SELECT $$;$$, E'\\''", "timeout": 1e-7})
        for text in TEXTS
    ]
    given += [
        ("linear_reg", {"label": "y", "seed": 2**63 - 1, "eval_from": datetime.date(2020, 1, 1)}),
        ("logistic_reg", {"label": "y", "class_weight": {"O'Hare": 2, '"}': 1e22, True: 1}}),
        *((kind, {}) for kind in MODEL_TYPES),
    ]
    for name, (kind, options) in zip(["if", 'A "b"; --', "é", "options"] * 99, given, strict=False):
        training = TrainingRequest.check("SELECT '%s;' -- y\n, 1", {"model_type": kind, **options})
        stored = name, kind, json.dumps(training.options), training.query
        [(text,)] = pg.execute("SELECT joinfit._statement(%s, %s, %s, %s)", stored)
        [statement] = parse_script(text)
        assert (statement.name, statement.replace) == (name, True)
        assert TrainingRequest.check(statement.query, statement.options) == training


def test_a_waiting_retraining_is_not_queued_twice(db):
    db.execute(model("m"))
    first = db.retrain("m")
    assert db.retrain("m") == first
    db.cancel(first)
    assert db.retrain("m") > first


def test_a_document_that_would_break_the_listings_is_refused(db):
    db.execute(model("m"))
    stored = db.model("m")
    stored.record.notices.append("\0")
    with pytest.raises(QueryError):
        db.store("n", stored)
    assert len(db.execute("TABLE joinfit.versions")) == 1


def test_the_whole_schema_is_printed_without_a_database(cli, pg, db, new_role, monkeypatch):
    role, dsn = new_role()
    for name in ("JOINFIT_DSN", "PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGSERVICE"):
        monkeypatch.delenv(name, raising=False)
    pg.execute(cli("migrate", "--sql", "--grant", role)[1].encode())
    assert pg.execute("TABLE joinfit.alembic_version").fetchall() == [(HEAD,)]
    with joinfit.connect(dsn) as as_role:
        assert as_role.execute(model("m")).mean == 1

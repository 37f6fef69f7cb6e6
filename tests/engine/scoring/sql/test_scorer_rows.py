"""The scoring functions under the privileges of the registry."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.engine.scoring.forms.forest import paging
from joinfit.sql.embedded import Server


def test_only_those_who_see_a_model_can_score_with_it(db, pg, dsn):
    query = "SELECT noise AS label, 'n' || id AS name FROM sale"
    model = db.train("private", query, model_type="linear_reg")
    role = f"analyst_{uuid4().hex}"
    pg.execute(f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA joinfit TO {role}".encode())
    row = "SELECT 'n7'::text AS name"
    call = f"SELECT joinfit.predict('private', t.*) FROM ({row}) t"
    with psycopg.connect(make_conninfo(dsn, user=role), autocommit=True) as other:
        for table in ("model_scorer", "model_page"):
            assert not other.execute(f"TABLE joinfit.{table}").fetchall()
        with pytest.raises(psycopg.errors.UndefinedObject):
            other.execute(call)
        pg.execute("SELECT joinfit.share('private', %s)", (role,))
        assert other.execute(call).fetchone() == pytest.approx(model.predict(row))
        for change in (
            "INSERT INTO joinfit.model_page VALUES (joinfit._version_id('private'), 7, '{}')",
            "UPDATE joinfit.model_scorer SET link = 'exp'",
            "DELETE FROM joinfit.model_page",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                other.execute(change)
    [(version,)] = pg.execute("SELECT joinfit._version_id('private')")
    db.execute("DROP MODEL private")
    left = pg.execute("SELECT FROM joinfit.model_page WHERE version_id = %s", (version,))
    assert not left.rowcount


def test_a_model_scores_after_an_import_and_a_restore(db, pg, new_database, tmp_path):
    query = "SELECT noise AS label, price, slot::text FROM sale"
    model = db.train("moved", query, model_type="boosted_trees", trees=3)
    db.export_model("moved", tmp_path / "model")
    imported, restored = new_database(), new_database()
    with joinfit.connect(imported) as other:
        other.import_model(tmp_path / "model")
    with TemporaryDirectory() as folder:
        programs = Server(Path(folder)).binaries
        dump = subprocess.check_output([programs / "pg_dump", "-Fc", imported])
        subprocess.run([programs / "pg_restore", "-e", "-d", restored], input=dump, check=True)
    row = "SELECT 0.3 AS price, '4'::text AS slot"
    with psycopg.connect(restored) as connection:
        [found] = connection.execute(f"SELECT joinfit.predict('moved', t.*) FROM ({row}) t")
    assert list(found) == model.predict(row).tolist()


def test_a_shared_forest_of_many_pages_scores_in_a_read_only_transaction(db, pg, dsn, monkeypatch):
    monkeypatch.setattr(paging, "_SUBTREE_PAGE_BYTES", 200)
    query = "SELECT noise AS label, price, x1, slot::text FROM sale"
    model = db.train("grove", query, model_type="random_forest", trees=4)
    role = f"analyst_{uuid4().hex}"
    pg.execute(f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA joinfit TO {role}".encode())
    pg.execute("SELECT joinfit.share('grove', %s)", (role,))
    rows = """SELECT i / 20.0 AS price, nullif(i, 7) / 20.0 AS x1, (i - 3)::text AS slot
        FROM generate_series(0, 20) i"""
    with psycopg.connect(make_conninfo(dsn, user=role)) as other:
        other.read_only = True
        found = other.execute(f"SELECT joinfit.predict('grove', t.*) FROM ({rows}) t".encode())
        assert [score for (score,) in found] == model.predict(rows).tolist()

"""The functions under the registry's privileges, and over models of the first revision."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit import migrations
from joinfit.engine.scoring.sql import steps
from joinfit.sql.embedded import Server
from tests.scoring.rows import assert_routes_agree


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
            "INSERT INTO joinfit.model_page VALUES (joinfit.version_id('private'), 7, '{}')",
            "UPDATE joinfit.model_scorer SET link = 'exp'",
            "DELETE FROM joinfit.model_page",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                other.execute(change)
    [(version,)] = pg.execute("SELECT joinfit.version_id('private')")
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


def test_a_model_of_the_first_revision_scores_after_the_upgrade(new_database):
    def feature(column, kind="number", element=0):
        return {"column": column, "kind": kind, "element": element, "length": 2 * bool(element)}

    numbers = [feature("y"), feature("x"), feature("v", "array", 1), feature("v", "array", 2)]
    features = {"numbers": numbers, "categories": [feature("g", "text"), feature("h")]}
    parameters = json.dumps({"l2_reg": 0.1, "features": features, "means": [7, 0.5, 0.25]})
    dsn = new_database()
    with psycopg.connect(dsn, autocommit=True) as pg, joinfit.connect(dsn) as db:
        first = Path(migrations.__file__).parent / "versions" / "0001_models.sql"
        pg.execute(
            f"""CREATE SCHEMA joinfit;
            CREATE TABLE joinfit.alembic_version AS SELECT '0001'::varchar AS version_num;
            {first.read_text()}
            INSERT INTO joinfit.model (name) VALUES ('old');
            INSERT INTO joinfit.model_version VALUES (DEFAULT, 1, 1, 1, now(), '', 'UTC',
                'linear_reg', '', '', '{{}}', '{parameters}', '{{}}', '{{}}', '[]', '{{}}');
            INSERT INTO joinfit.model_weight VALUES
                (1, 0, 1, '(intercept)', NULL), (1, 1, 2, 'x', NULL), (1, 2, 4, 'v[1]', NULL),
                (1, 3, 8, 'v[2]', NULL), (1, 4, 100, 'g', 'a"'), (1, 5, 200, 'g', NULL),
                (1, 6, 1000, 'h', '3')""".encode()
        )
        query = """SELECT * FROM (VALUES (1, ARRAY[1, 1], 'a"', 3), (NULL, NULL, NULL, NULL),
            (0, ARRAY[0, 0], 'new', 4)) rows (x, v, g, h)"""
        model = db.model("old")
        assert model.predict(query).tolist() == [1115, 219, 1]
        assert_routes_agree(pg, model, query)


def test_a_shared_forest_of_many_pages_scores_in_a_read_only_transaction(db, pg, dsn, monkeypatch):
    monkeypatch.setattr(steps, "_SUBTREE_BYTES", 200)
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

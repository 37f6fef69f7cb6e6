"""Creating and upgrading the joinfit schema."""

import hashlib
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit import migrations
from joinfit.engine.registry import schema
from joinfit.errors import RegistryError
from joinfit.sql import schema as sources
from joinfit.sql.embedded import Server
from tests.engine.registry.released import models
from tests.engine.registry.released.restoring import OWNER, give_to_owner, restore
from tests.workers import model

pytestmark = pytest.mark.usefixtures("toy_model_types")

# At each release, add the files of its new revisions.
RELEASED_REVISIONS = {
    "0008_baseline.py": "69675f9b63848041",
    "0008_baseline.sql": "1631593f772f9a13",
}
FUNCTIONS = """SELECT proname, obj_description(oid, 'pg_proc') FROM pg_proc
    WHERE pronamespace = 'joinfit'::regnamespace"""


def dumped_schema(dsn):
    with TemporaryDirectory() as folder:
        pg_dump = Server(Path(folder)).binaries / "pg_dump"
        dump = subprocess.check_output([pg_dump, "--schema-only", "-n", "joinfit", dsn], text=True)
    return [line for line in dump.splitlines() if not line.startswith("\\")]


def add_to_definitions(monkeypatch, release, more):
    """Make this client another release, with more SQL after its schema files."""
    monkeypatch.setattr(schema, "_release", lambda: release)
    monkeypatch.setattr(schema, "definitions", lambda: sources.definitions() + more)
    monkeypatch.setattr(schema, "digest", lambda: hashlib.sha256(more.encode()).hexdigest())


@pytest.mark.parametrize("name", RELEASED_REVISIONS)
def test_a_released_revision_is_never_edited(name):
    content = (Path(migrations.__file__).parent / "versions" / name).read_bytes()
    assert hashlib.sha256(content).hexdigest()[:16] == RELEASED_REVISIONS[name]


def test_every_schema_file_is_applied():
    assert {path.stem for path in Path(sources.__file__).parent.glob("*.sql")} == {*sources.FILES}


@pytest.mark.parametrize("way", ["first use", "superuser", "printed"])
def test_a_fresh_and_an_upgraded_schema_dump_the_same(dsn, pg, new_database, cli, way):
    owners_dsn = restore(dsn)
    if way == "first use":
        with joinfit.connect(owners_dsn) as db:
            db.models()
    elif way == "superuser":
        assert cli("migrate")[0] == 0
    else:
        script = cli("migrate", "--sql")[1]
        assert pg.execute("TABLE joinfit.alembic_version").fetchall() == [("0008",)]
        pg.execute(script.encode())
    fresh = give_to_owner(new_database())
    with joinfit.connect(fresh) as db:
        db.migrate(list(models.ROLES))
    assert dumped_schema(dsn) == dumped_schema(fresh)


def test_an_upgrade_keeps_users_views_and_privileges(dsn, pg, db):
    restore(dsn)
    pg.execute(f"""
        CREATE VIEW scored AS SELECT joinfit.predict('line', a.*) FROM amounts a WHERE id = 1;
        CREATE VIEW vectors AS SELECT * FROM joinfit.embeddings('friends') ORDER BY vertex;
        CREATE VIEW similar_ones AS SELECT * FROM joinfit.nearest('friends', 1);
        CREATE VIEW listed AS SELECT name, m.statement, status FROM joinfit.models m, joinfit.jobs
            ORDER BY 1, 3;
        CREATE VIEW counted AS SELECT count(*) FROM joinfit.model_weight;
        REVOKE EXECUTE ON FUNCTION joinfit.submit FROM PUBLIC;
        GRANT EXECUTE ON FUNCTION joinfit.submit TO {models.AUTHOR};
        REVOKE SELECT ON joinfit.workers FROM PUBLIC""")
    privileges = """SELECT proacl::text FROM pg_proc WHERE oid = 'joinfit.submit'::regproc
        UNION ALL SELECT relacl::text FROM pg_class WHERE oid = 'joinfit.workers'::regclass"""
    queries = [
        f"TABLE {view}" for view in ("scored", "vectors", "similar_ones", "listed", "counted")
    ]
    before = [pg.execute(query).fetchall() for query in (*queries, privileges)]
    db.migrate()
    assert [pg.execute(query).fetchall() for query in (*queries, privileges)] == before


def test_a_role_that_cannot_upgrade_is_told_who_can(cli, dsn, job_file):
    read_only = f"{restore(dsn)} options=-cdefault_transaction_read_only=on"
    job = job_file(model("m"))
    reading = [["models"], ["jobs"], ["export", "line"], ["migrate", "--grant"]]
    for other, commands in (
        (make_conninfo(dsn, user=models.READER), [*reading, ["run", job], ["submit", job]]),
        (read_only, reading),
    ):
        for command in commands:
            status, _, errors = cli(*command, "--dsn", other)
            assert status == 1
            assert "is older than this joinfit" in errors
            assert f"have {OWNER} run `joinfit migrate`" in errors


def test_a_schema_from_before_the_first_release_is_refused(db, pg):
    db.migrate()
    pg.execute("UPDATE joinfit.alembic_version SET version_num = '0007'")
    for use in (db.models, db.migrate):
        with pytest.raises(RegistryError, match="revision 0007, from before the first release"):
            use()


def test_changed_files_are_applied_but_never_by_an_earlier_release(db, pg, monkeypatch):
    def has_function():
        db.models()
        return "_added" in dict(pg.execute(FUNCTIONS).fetchall())

    db.execute(model("m"))
    added = "CREATE FUNCTION joinfit._added() RETURNS int RETURN 1;"
    add_to_definitions(monkeypatch, "90.10.0", added)
    assert has_function()
    add_to_definitions(monkeypatch, "90.9.0", "")
    db.migrate()
    assert db.execute(model("m")).version == 2
    assert has_function()
    add_to_definitions(monkeypatch, "90.10.1", "")
    assert not has_function()


def test_every_function_and_view_is_explained(db, pg):
    db.migrate()
    manual = "".join(path.read_text() for path in Path(__file__).parents[2].glob("docs/**/*.md"))
    for name, comment in pg.execute(FUNCTIONS):
        if name.startswith("_"):
            above = rf"(?m)^--.*\.\nCREATE OR REPLACE FUNCTION joinfit\.{name}\("
            assert re.search(above, sources.definitions()), name
        else:
            assert comment, name
            assert f"{name}(" in manual or "to_sql" in comment, name
    views = """SELECT relname FROM pg_class WHERE relnamespace = 'joinfit'::regnamespace
        AND relkind = 'v' AND obj_description(oid, 'pg_class') IS NULL"""
    assert pg.execute(views).fetchall() == []

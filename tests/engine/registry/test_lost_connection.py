"""No finished fit is lost with its connection, and no query outlives its client."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psycopg
import pytest

import joinfit
from joinfit.engine.registry import Registry
from joinfit.errors import ConnectionFailed, ModelExists, QueryError
from joinfit.sql import session
from joinfit.sql.embedded import Server
from tests.engine.join.watching import At, backends, wait_for

TABLE = (
    "CREATE TABLE t AS SELECT i AS k, random() AS x, random() AS y FROM generate_series(1, 99) i"
)
RIDGE = {"model_type": "linear_reg", "label": "y"}
TERMINATE = """
SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity
WHERE datname = current_database() AND application_name LIKE 'joinfit%'
"""


@pytest.fixture(autouse=True)
def table(pg):
    pg.execute(f"{TABLE}; GRANT SELECT ON t TO public")


@pytest.fixture
def role(pg, dsn):
    with joinfit.connect(dsn) as db:
        db.migrate()
    pg.execute(f"CREATE ROLE {(name := f'analyst_{uuid4().hex}')}")
    return name


def test_a_connection_that_idles_out(pg, dsn):
    idle = At("fitting", lambda: wait_for(pg, f"{backends('true')} = 0"))
    with joinfit.connect(dsn, progress=idle) as db:
        db.migrate()
        db.execute("SET idle_session_timeout = '1s'")
        assert db.train("m", "TABLE t", **RIDGE).version == 1


@pytest.mark.parametrize("name", ["m", None])
@pytest.mark.parametrize("switch", ["ROLE", "SESSION AUTHORIZATION"])
def test_the_new_connection_has_the_role_and_settings(pg, dsn, role, switch, name):
    with joinfit.connect(dsn, progress=At("fitting", lambda: pg.execute(TERMINATE))) as db:
        db.execute(f"SET TimeZone = 'Asia/Tokyo'; SET app.tenant = 7; SET {switch} {role}")
        state = """SELECT current_user, session_user,
                   current_setting('app.tenant'), current_setting('TimeZone')"""
        before = db.execute(state)
        model = db.train(name, "TABLE t", **RIDGE)
        assert db.execute(state) == before
        assert len(model.predict("TABLE t")) == 99
        assert [each.owner for each in db.models()] == ([role] if name else [])


def test_a_lost_temporary_table_is_not_taken_for_its_namesake(pg, dsn):
    with joinfit.connect(dsn, progress=At("fitting", lambda: pg.execute(TERMINATE))) as db:
        copy = "CREATE TEMP TABLE t AS SELECT * FROM public.t LIMIT 50"
        db.execute(copy)
        model = db.train("m", "TABLE t", **RIDGE)
        assert db.model("m").version == 1
        with pytest.raises(ConnectionFailed, match="temporary table t was lost"):
            model.predict("TABLE t")
        db.execute(copy)
        assert len(model.predict("TABLE t")) == 50


def test_a_server_that_restarts():
    with TemporaryDirectory() as folder:
        server = Server(Path(folder))
        with server.started({"fsync": "off"}):
            restart = At(
                "fitting", lambda: server.run("pg_ctl", "restart", "-m", "fast", "-l", os.devnull)
            )
            with joinfit.connect(server.dsn, progress=restart) as db:
                db.execute(TABLE)
                assert db.train("m", "TABLE t", **RIDGE).version == 1
            assert not restart.left


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("committed", [False, True])
def test_a_commit_whose_answer_is_lost_stores_one_version(db, monkeypatch, replace, committed):
    store, losses = Registry.store, [1]

    def unanswered(registry, *args, **options):
        if not losses:
            return store(registry, *args, **options)
        losses.pop()
        if committed:
            store(registry, *args, **options)
        with registry._session.connection() as connection:
            return connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(Registry, "store", unanswered)
    assert db.train("m", "TABLE t", replace=replace, **RIDGE).version == 1
    assert [each.version for each in db.versions("m")] == [1]


@pytest.mark.parametrize(
    ("mishap", "error"),
    [
        ("INSERT INTO joinfit.model (name, owner) VALUES ('m', '{role}')", ModelExists),
        ("REVOKE INSERT ON joinfit.model_version FROM public", QueryError),
        (TERMINATE + "; DROP ROLE {role}", ConnectionFailed),
    ],
    ids=["the name is taken", "the right is gone", "the role is gone"],
)
def test_a_model_that_cannot_be_stored_comes_with_the_error(pg, dsn, db, role, mishap, error):
    db.close()
    with joinfit.connect(dsn, progress=At("fitting", lambda: pg.execute(sql))) as client:
        sql = mishap.format(role=role)
        client.execute(f"SET ROLE {role}")
        with pytest.raises(error) as caught:
            client.train("m", "TABLE t", **RIDGE)
    assert pg.execute("SELECT count(*) FROM joinfit.model_version").fetchone() == (0,)
    assert db.store("kept", caught.value.model).record.counts["rows"] == 99
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_new_connection_of_another_role_stores_nothing(pg, dsn, role):
    default = f"ALTER DATABASE {pg.info.dbname} SET role = {role}; {TERMINATE}"
    with joinfit.connect(dsn, progress=At("fitting", lambda: pg.execute(default))) as db:
        with pytest.raises(ConnectionFailed, match=f"has the role {role}") as caught:
            db.train("m", "TABLE t", **RIDGE)
        assert caught.value.model is not None
        assert not db.models()


def test_a_server_that_stays_away(pg, dsn, server, monkeypatch):
    monkeypatch.setattr(session, "RESUME_SECONDS", 0.1)

    def shut():
        with psycopg.connect(server, autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {pg.info.dbname} ALLOW_CONNECTIONS false")
        pg.execute(TERMINATE)

    with joinfit.connect(dsn, progress=At("fitting", shut)) as db:
        with pytest.raises(ConnectionFailed, match="could not be replaced") as caught:
            db.train("m", "TABLE t", **RIDGE)
        assert len(caught.value.model.weights()) == 3


FULL_DISK = """
CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
CREATE TRIGGER full_disk BEFORE INSERT ON joinfit.model_version EXECUTE FUNCTION full_disk()
"""
CREATE = "CREATE MODEL m OPTIONS (model_type = 'linear_reg', label = 'y') AS TABLE t"


def test_the_command_line_keeps_the_model_in_a_file(pg, db, cli, job_file, tmp_path, monkeypatch):
    db.migrate()
    pg.execute(FULL_DISK)
    monkeypatch.chdir(tmp_path)
    status, _, errors = cli("run", job_file(CREATE))
    [kept] = tmp_path.glob("*.joinfit")
    assert status == 1
    assert f"is kept in {kept.name}" in errors
    pg.execute("DROP FUNCTION full_disk CASCADE")
    assert db.import_model(kept).name == "m"


def test_a_worker_keeps_the_model_in_a_file(pg, db, new_worker):
    db.migrate()
    pg.execute(FULL_DISK)
    new_worker()
    with pytest.raises(joinfit.errors.JobError, match="is kept in") as caught:
        db.wait(db.submit(CREATE))
    pg.execute("DROP FUNCTION full_disk CASCADE")
    kept = str(caught.value).split("is kept in ")[1].split(": store it")[0]
    assert db.import_model(kept).name == "m"


def test_a_worker_stores_on_a_new_connection(pg, db, new_worker):
    db.migrate()
    pg.execute("""
        CREATE SEQUENCE stores;
        CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
            PERFORM pg_terminate_backend(pg_backend_pid()) WHERE nextval(''stores'') = 1;
            RETURN NULL; END';
        CREATE TRIGGER hang_up BEFORE INSERT ON joinfit.model_version EXECUTE FUNCTION hang_up()""")
    new_worker()
    job = db.wait(db.submit(f"SET app.tenant = 7; {CREATE}; SHOW app.tenant"))
    assert job.attempts == 1
    assert job.output.endswith("7\n")
    assert len(db.versions("m")) == 1


def test_a_checkpoint_outlasts_a_failure_to_store(pg, db, tmp_path):
    pytest.importorskip("torch")
    db.migrate()
    pg.execute(FULL_DISK)
    edges = "SELECT k, k % 7 AS other FROM t"
    options = {"model_type": "node_embedding", "dim": 4, "checkpoint": str(tmp_path / "run")}
    with pytest.raises(QueryError):
        db.train("g", edges, **options)
    assert list(tmp_path.iterdir())
    pg.execute("DROP FUNCTION full_disk CASCADE")
    db.train("g", edges, **options)
    assert not list(tmp_path.iterdir())


SLOW = "SELECT y, x FROM t WHERE pg_sleep(600)::text = ''"


@pytest.mark.parametrize(
    "call",
    [
        f"db.train(None, {SLOW!r}, **{RIDGE})",
        f"db.train(None, 'SELECT x, y FROM t', **{RIDGE}).predict({SLOW!r})",
        f"db.train(None, 'SELECT x, y FROM t', **{RIDGE}).predict_into('scores', {SLOW!r})",
        f"db.execute({'RESET ALL; ' + SLOW!r})",
    ],
    ids=["train", "predict", "predict_into", "a script"],
)
def test_a_killed_clients_query_ends(pg, dsn, call):
    program = f"import joinfit; db = joinfit.connect({dsn!r}); {call}"
    asleep = backends("wait_event = 'PgSleep'")
    with subprocess.Popen([sys.executable, "-c", program]) as client:
        try:
            wait_for(pg, f"{asleep} > 0")
        finally:
            client.kill()
    wait_for(pg, f"{asleep} = 0")

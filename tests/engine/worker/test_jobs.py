"""Jobs as an analyst meets them, with nothing going wrong but the job itself."""

import json

import pytest

from joinfit.errors import JobError, OptionError, QueryError, StatementError, Timeout
from tests.engine.cli.test_cli import FORMS
from tests.sql.snapshots.test_deployments import PGBOUNCER, pooled
from tests.workers import GATED, job_backends, model, trouble, until

pytestmark = pytest.mark.usefixtures("toy_model_types")


@pytest.fixture(autouse=True)
def _migrated(db):
    db.migrate()


def submit(pg, script):
    return pg.execute("SELECT joinfit.submit(%s)", (script,)).fetchone()[0]


def test_a_job_goes_from_queued_to_done(db, pg, new_worker):
    pg.execute("SELECT pg_advisory_lock(7)")
    first, second = submit(pg, model("m", GATED)), submit(pg, "EXPLAIN " + model("n"))
    assert db.job(first)[1:3] == (
        "queued",
        "no worker may take this job: run `joinfit worker` logged in as postgres",
    )
    with pytest.raises(Timeout, match="still queued"):
        db.wait(first, timeout=0)
    new_worker()
    until(lambda: db.job(first)[1:3] == ("running", "m: read"))
    assert db.job(second).progress == "waiting for its turn"
    pg.execute("SELECT pg_advisory_unlock(7)")

    done = db.wait(first)
    assert (done.error, done.models, done.attempts) == (None, ["m"], 1)
    assert done.output == "CREATE MODEL m: mean, version 1\n  rows: 1\n"
    assert done.duration == done.finished_at - done.started_at
    assert db.wait(second).output == "the mean of SELECT 1 AS y\n"
    assert [stored.name for stored in db.models()] == ["m"]
    assert db.cancel(first) is False
    assert pg.execute("DELETE FROM joinfit.job WHERE id = %s", (first,)).rowcount == 1


def test_each_form_of_a_job_file_gives_the_same_model(db, pg, new_worker, cli, job_file):
    new_worker()
    for version, content in enumerate(FORMS, 1):
        db.wait(submit(pg, content))
        assert cli("submit", job_file(content), "--wait")[0] == 0
        assert [db.model("m", v).mean for v in (2 * version - 1, 2 * version)] == [4, 4]


def test_a_job_has_its_submitters_settings_and_so_has_its_retraining(db, pg, new_worker):
    pg.execute("""CREATE SCHEMA "My s"; CREATE TABLE t AS SELECT 0 AS x;
        CREATE TABLE "My s".t AS SELECT 100 AS x;
        SET search_path = "My s", public; SET TimeZone = 'Asia/Tokyo';
        SET DateStyle = 'SQL, DMY'""")
    hour = "SELECT x + extract(hour FROM timestamptz '2020-01-01 00:00Z') AS y FROM t"
    month = "SELECT extract(month FROM date '01/02/2020') AS y"
    new_worker()
    db.wait(submit(pg, model("hour", hour) + model("month", month)))
    assert (db.model("hour").mean, db.model("month").mean) == (109, 2)
    pg.execute("UPDATE t SET x = 200")
    db.wait(db.retrain("hour"))
    assert (db.model("hour").version, db.model("hour").mean) == (2, 209)


def test_a_failure_is_readable_and_the_worker_goes_on(db, pg, new_worker, tmp_path):
    graph = "model_type = 'node_embedding', "
    faults = {
        model("kept") + model("m", "SELECT y FROM nowhere"): 'line 2: relation "nowhere" does not',
        model("m", options="model_type = 'mean', sed = 1"): "line 1: .*did you mean 'seed'",
        "SELECT 1;\nSELECT 'open": "line 2: the quote ' is never closed",
        "-- nothing": "has no statements",
        "BEGIN; CREATE TABLE lost ()": "ends inside a transaction",
        model("m", options=f"{graph} CheckPoint = '{tmp_path}/x'"): "a file of the worker's",
        model("m", options=f"{graph} sampler = 'os:getcwd'"): "unknown sampler",
        model("m", options=f"{graph} module = 'os:getcwd'"): "given from Python",
        trouble("refused_memory"): "out of memory",
        trouble("hog"): "out of memory: its worker allows 400 MB",
        trouble("bug"): "KeyError; the worker's log has the details$",
    }
    new_worker("--memory-limit", "400MB")
    for script, message in faults.items():
        job = submit(pg, script)
        with pytest.raises(JobError, match=message):
            db.wait(job)
        assert db.job(job).attempts == 1
    assert db.jobs()[0].models == ["kept"]
    db.wait(submit(pg, model("m")))
    assert db.model("m").record.options["memory_limit"] is None
    assert db.execute("SELECT to_regclass('lost')") == [(None,)]


def test_a_bad_job_is_refused_when_it_is_submitted(db):
    for call in ("NULL", "' '", "repeat('x', 2000000)", "'x', max_attempts => 0", "'x', 'nobody'"):
        with pytest.raises(QueryError):
            db.execute(f"SELECT joinfit.submit({call})")
    with pytest.raises(OptionError):
        db.submit(model("m", options="model_type = 'none'"))
    with pytest.raises(JobError, match="no job 9"):
        db.cancel(9)
    assert db.jobs() == []
    db.execute("BEGIN")
    with pytest.raises(StatementError, match="COMMIT first"):
        db.wait(db.submit("SELECT 1"))


def test_plain_sql_runs_and_its_output_is_kept(db, new_worker):
    new_worker()
    script = f"""BEGIN; CREATE TABLE t AS SELECT generate_series(1, 999) AS y; COMMIT; VACUUM t;
        {model("m", "TABLE t")} {model("n")} DROP MODEL n; DROP MODEL IF EXISTS n;
        SELECT joinfit.share('m', 'public'); TABLE t"""
    output = db.wait(db.submit(script)).output
    assert "notice: you own no model 'n' to drop" in output
    assert output.endswith("\n100\n(the first 100 of 999 rows)\n")
    assert db.execute("SELECT name, shared_with FROM joinfit.models") == [("m", ["public"])]


def test_cancel_stops_helpers_and_a_busy_solver(db, pg, new_worker):
    sleeping, spinning, waiting = map(db.submit, [*map(trouble, ["sleep_twice", "spin"]), "END"])
    new_worker()
    until(lambda: len(job_backends(pg, "PgSleep")) == 2)
    assert db.cancel(waiting)
    assert db.cancel(sleeping)
    until(lambda: db.job(spinning).progress == "m: spin")
    assert db.cancel(spinning)
    db.wait(db.submit(model("after")))
    until(lambda: not job_backends(pg))
    assert [job.status for job in db.jobs()] == ["cancelled"] * 3 + ["done"]
    assert db.job(waiting).attempts == 0
    with pytest.raises(JobError, match="was cancelled"):
        db.wait(sleeping)


def test_the_command_line_submits_lists_and_cancels(cli, job_file, new_worker):
    assert cli("jobs")[1] == "there are no jobs\n"
    assert [cli("submit", job_file(model("m")))[1] for _ in range(2)] == ["1\n", "2\n"]
    assert cli("cancel", 2)[1] == "job 2 is cancelled\n"
    assert "job.sql:2: " in cli("submit", job_file("\nCREATE MODEL"))[2]
    worker = new_worker("--drain")
    worker.join()
    assert worker.exitcode == 0
    assert cli("cancel", 1)[1] == "job 1 is already done\n"
    assert [line.split()[:2] for line in cli("jobs")[1].splitlines()[2:]] == [
        ["1", "done"],
        ["2", "cancelled"],
    ]
    done, _ = json.loads(cli("jobs", "--json")[1])
    assert done["models"] == ["m"]
    assert done["duration"] > 0
    assert "--lease must be at least 1" in cli("worker", "--lease", "5ms")[2]


@pytest.mark.skipif(PGBOUNCER is None, reason="pgbouncer is not installed")
def test_a_pooler_in_transaction_mode_serves_clients_but_no_worker(dsn, cli, job_file, new_worker):
    with pooled(dsn, 3) as through:
        assert "must connect directly" in cli("worker", "--dsn", through)[2]
        new_worker()
        assert cli("submit", job_file(model("m")), "--wait", "--dsn", through)[0] == 0

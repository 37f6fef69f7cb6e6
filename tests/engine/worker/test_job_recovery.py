"""Jobs whose worker, process or server goes away."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

import joinfit
from joinfit.engine.worker import process
from joinfit.errors import JobError
from joinfit.sql.embedded import Server
from tests.workers import (
    GATED,
    has_ended,
    job_backends,
    job_process,
    model,
    trouble,
    until,
)

pytestmark = pytest.mark.usefixtures("toy_model_types")

UNSYNCED = {"fsync": "off"}


@pytest.fixture
def gate(db, pg):
    """Holds GATED queries up until it is called."""
    db.migrate()
    pg.execute("SELECT pg_advisory_lock(7)")
    return lambda: pg.execute("SELECT pg_advisory_unlock(7)")


def at_the_gate(pg):
    return until(lambda: job_backends(pg, "advisory"))


@pytest.mark.parametrize(("kind", "backends"), [("sleep_twice", 2), ("spin", 0)])
def test_a_killed_worker_leaves_no_process_and_no_backend(db, pg, new_worker, kind, backends):
    job, worker = db.submit(trouble(kind)), new_worker()
    until(lambda: db.job(job).progress == f"m: {kind}")
    until(lambda: len(job_backends(pg, "PgSleep")) == backends)
    child = job_process(worker)
    worker.kill()
    until(lambda: has_ended(child) and not job_backends(pg))
    until(lambda: db.job(job).progress == "its worker is gone: waiting for another")


def test_a_retry_rebuilds_the_session_and_repeats_no_model(db, pg, new_worker, gate):
    db.execute(model("old"))
    job = db.submit(f"""SET app.n = 5; DROP MODEL old; {model("first")}
        CREATE TEMP TABLE t AS SELECT current_setting('app.n')::int AS n;
        {model("second", f"SELECT n AS y FROM t, ({GATED}) gate")}""")
    worker = new_worker()
    at_the_gate(pg)
    worker.kill()
    worker.join()
    gate()
    new_worker()
    done = db.wait(job)
    assert (done.attempts, done.models, done.error) == (2, ["first", "second"], None)
    assert done.output.count("SET\n") == done.output.count("SELECT 1\n") == 1
    assert [(m.name, m.version) for m in db.models()] == [("first", 1), ("second", 1)]
    assert db.model("second").mean == 5


@pytest.mark.parametrize("idempotent", [False, True])
def test_sql_that_changes_data_runs_twice_only_if_allowed(db, pg, new_worker, gate, idempotent):
    pg.execute("CREATE TABLE log (n int)")
    script = f"ANALYZE log;\nINSERT INTO log VALUES (1); {model('m', GATED)}"
    job, worker = db.submit(script, idempotent=idempotent), new_worker()
    at_the_gate(pg)
    worker.terminate()
    worker.join()
    gate()
    new_worker("--drain").join()
    assert db.execute("SELECT count(*) FROM log") == [(1 + idempotent,)]
    assert db.job(job).status == ("done" if idempotent else "failed")
    assert idempotent or "the SQL on line 2 may have changed data" in db.job(job).error


def test_sigterm_hands_the_job_back_at_no_cost(db, pg, new_worker, gate):
    job, worker = db.submit(model("m", GATED), max_attempts=1), new_worker()
    at_the_gate(pg)
    job_process(worker).terminate()  # a service manager signals every process
    worker.terminate()
    worker.join()
    assert worker.exitcode == 0
    assert (db.job(job).status, db.job(job).attempts) == ("queued", 0)
    gate()
    new_worker()
    assert db.wait(job).attempts == 1


def test_retries_are_bounded(db, new_worker):
    job = db.submit(trouble("killed"), max_attempts=2)
    new_worker()
    with pytest.raises(JobError, match=r"was killed.*attempt 2 of 2"):
        db.wait(job)
    db.wait(db.submit(model("m")))


def test_a_job_that_the_kernel_kills_for_memory_is_not_retried(monkeypatch):
    monkeypatch.setattr(process, "_oom_kills", iter([3, 4]).__next__)
    killed = process.JobProcess(lambda _: os.kill(os.getpid(), signal.SIGKILL), [])
    ending = until(killed.poll)
    killed.close()
    assert ending[:2] == ("failed", "the job ran out of memory: lower its memory_limit")


def test_a_worker_presumed_dead_cannot_publish_late(db, pg, new_worker, gate):
    # Renamed, its connection is not found and stopped, so only the fence is left to stop it.
    job = db.submit(f"SET application_name = hidden; {model('m', GATED)}")
    blocked = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    frozen = new_worker("--lease", "1s")
    until(lambda: pg.execute(blocked).rowcount == 1)
    late = job_process(frozen)
    os.kill(frozen.pid, signal.SIGSTOP)
    new_worker()
    until(lambda: pg.execute(blocked).rowcount == 2)
    gate()
    assert db.wait(job).attempts == 2
    until(lambda: has_ended(late))
    os.kill(frozen.pid, signal.SIGCONT)
    frozen.terminate()
    frozen.join()
    assert (db.job(job).status, db.job(job).error) == ("done", None)
    assert [version.version for version in db.versions("m")] == [1]


def test_a_job_that_is_cancelled_as_it_ends_publishes_nothing(db, pg, new_worker, gate):
    job, worker = db.submit(model("m", GATED)), new_worker()
    at_the_gate(pg)
    child = job_process(worker)
    os.kill(worker.pid, signal.SIGSTOP)  # so it cannot be the one to stop the job
    db.cancel(job)
    gate()
    until(lambda: has_ended(child))
    assert (db.job(job).status, db.models()) == ("cancelled", [])


def test_a_graph_job_resumes_on_another_worker(db, new_worker, tmp_path):
    options = "dim = 4, steps = 40, threads = 1, start = 'random', checkpoint_interval = 0"
    ring = "SELECT i AS a, (i + 1) % 50 AS b FROM generate_series(0, 49) i"
    job = db.submit(
        model("m", ring, f"model_type = 'stalling', {options}")
        + model("unbroken", ring, f"model_type = 'node_embedding', {options}")
    )
    worker = new_worker()
    until(lambda: db.job(job).progress == "m: stalled")
    worker.kill()
    new_worker()
    done = db.wait(job)
    assert done.attempts == 2
    assert "resumed from a checkpoint at step" in done.output
    assert (db.model("m").embeddings()[1] == db.model("unbroken").embeddings()[1]).all()
    assert db.model("m").record.options["checkpoint"] is None
    until(lambda: not any((tmp_path / "checkpoints").iterdir()))


def test_every_job_ends_once_through_kills_and_a_restart(new_worker):
    count = int(os.environ.get("JOINFIT_CHAOS_JOBS", 24))
    rng = random.Random(0)
    with TemporaryDirectory() as folder, (server := Server(Path(folder))).started(UNSYNCED):
        with joinfit.connect(server.dsn) as db:
            db.migrate()
            db.execute("""CREATE TABLE endings (id bigint);
                CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN INSERT INTO public.endings VALUES (NEW.id); RETURN NULL; END';
                CREATE TRIGGER note AFTER UPDATE ON joinfit.job FOR EACH ROW
                    WHEN (NEW.finished_at IS DISTINCT FROM OLD.finished_at) EXECUTE FUNCTION note();
                CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END';
                -- So that many kills fall in the middle of publishing.
                CREATE TRIGGER slow AFTER INSERT ON joinfit.model_weight_block
                    EXECUTE FUNCTION slow()""")
            linear = "model_type = 'linear_reg', label = 'y', l2_reg = 0"
            for i in range(count):
                line = f"SELECT x, {i} * x AS y FROM generate_series(1, 50) x"
                script = model(f"line_{i}", line, linear) + model(f"mean_{i}", f"SELECT {i} AS y")
                gate = f"CREATE TEMP TABLE gate AS {GATED};" if i == count // 2 else ""
                db.submit(gate + script, max_attempts=100)

        def state():
            """How many jobs have ended, and whether the middle one waits at the gate."""
            with psycopg.connect(server.dsn) as connection:
                return connection.execute("""SELECT (SELECT count(*) FROM endings), EXISTS (
                    SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)""").fetchone()

        with closing(psycopg.connect(server.dsn, autocommit=True)) as keeper:
            keeper.execute("SELECT pg_advisory_lock(7)")  # only the restart opens the gate
            workers = [new_worker(dsn=server.dsn) for _ in range(4)]
            ended = kills = 0
            while ended < count:
                until(lambda seen=ended: state() != (seen, False))
                time.sleep(rng.uniform(0, 0.2))
                ended, at_gate = state()
                if at_gate:
                    server.stop("immediate")
                    server.start(UNSYNCED)
                workers.pop(rng.randrange(4)).kill()
                workers.append(new_worker(dsn=server.dsn))
                kills += 1

        with joinfit.connect(server.dsn) as db:
            jobs = db.jobs()
            print(f"{kills} kills, jobs by attempts: {Counter(job.attempts for job in jobs)}")
            assert jobs[count // 2].attempts > 1
            assert [(job.status, job.models) for job in jobs] == [
                ("done", [f"line_{i}", f"mean_{i}"]) for i in range(count)
            ]
            assert db.execute("SELECT id FROM endings ORDER BY id") == [(job.id,) for job in jobs]
            assert db.execute("SELECT count(*), max(version) FROM joinfit.versions") == [
                (2 * count, 1)
            ]
            for i in range(count):
                mean = db.model(f"mean_{i}").record
                assert mean.weights[0].weight == mean.vertices.vectors == mean.arrays["mean"] == i
                slopes = {w.feature: w.weight for w in db.model(f"line_{i}").record.weights}
                assert slopes["x"] == pytest.approx(i, abs=1e-6)


def test_a_full_server_uses_up_no_attempt(db, pg, new_role, new_worker):
    db.migrate()
    role, dsn = new_role()
    pg.execute(f'ALTER ROLE "{role}" CONNECTION LIMIT 2')
    with joinfit.connect(dsn) as own:
        [(job,)] = own.execute("SELECT joinfit.submit('SELECT 1', max_attempts => 1)")
        row = "SELECT xmin::text FROM joinfit.job"
        versions = set(pg.execute(row))
        new_worker(dsn=dsn)
        until(lambda: versions.update(pg.execute(row)) or len(versions) > 2)
        assert db.job(job).status in ("queued", "running")
    assert db.wait(job).status == "done"

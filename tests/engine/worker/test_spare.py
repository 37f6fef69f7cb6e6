"""An idle worker's spare process gives a job just what a new one would."""

import pytest

from tests.workers import job_backends, job_process, model, until

pytestmark = pytest.mark.usefixtures("toy_model_types")

OWN = "SELECT pg_backend_pid() AS y"


@pytest.fixture(autouse=True)
def _migrated(db):
    db.migrate()


def spare(pg):
    """Its backend, once it has begun to rehearse."""
    query = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
        AND application_name = 'joinfit spare' AND query LIKE '%pg_lock%'"""
    return until(lambda: pg.execute(query).fetchone())[0]


def mean_of(db, query):
    assert db.wait(db.submit(model("m", query))).attempts == 1
    return db.model("m").mean


def test_each_job_gets_a_spare_of_its_own(db, pg, new_worker):
    new_worker()
    first = spare(pg)
    assert mean_of(db, OWN) == first
    second = spare(pg)
    assert mean_of(db, OWN) == second != first
    assert [listing.name for listing in db.models()] == ["m"]


def test_a_job_has_the_settings_of_the_moment(db, pg, new_worker):
    new_worker()
    spare(pg)
    pg.execute(f'ALTER DATABASE "{pg.info.dbname}" SET app.n = 7')
    assert mean_of(db, "SELECT current_setting('app.n')::int AS y") == 7


@pytest.mark.parametrize("change", ["NOLOGIN", "CONNECTION LIMIT 0"])
def test_a_role_that_may_no_longer_connect_runs_no_job(db, pg, new_worker, new_role, change):
    role, dsn = new_role()
    new_worker(dsn=dsn)
    spare(pg)
    pg.execute(f'ALTER ROLE "{role}" {change}')
    job = db.submit(model("m"), owner=role, max_attempts=1)
    until(lambda: "cannot connect" in (db.job(job).error or ""))
    assert (db.job(job).status == "failed") == (change == "NOLOGIN")
    assert db.models() == []


@pytest.mark.parametrize("part", ["process", "backend"])
def test_a_lost_spare_costs_no_attempt(db, pg, new_worker, part):
    worker = new_worker()
    backend = spare(pg)
    if part == "process":
        job_process(worker).kill()
    else:
        pg.execute("SELECT pg_terminate_backend(%s)", (backend,))
    until(
        lambda: not pg.execute("SELECT FROM pg_stat_activity WHERE pid = %s", (backend,)).rowcount
    )
    assert mean_of(db, OWN) != backend


def test_a_job_that_resets_its_session_can_be_cancelled(db, pg, new_worker):
    new_worker()
    spare(pg)
    job = db.submit("RESET ALL; SELECT pg_sleep(600)")
    until(lambda: job_backends(pg, "PgSleep"))
    db.cancel(job)
    until(lambda: not job_backends(pg))

"""Two ordinary roles, a team, and a table under row-level security."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.errors import JobError, QueryError, RegistryError
from tests.engine.registry.test_registry import PARTS
from tests.workers import GATED, model, until

pytestmark = pytest.mark.usefixtures("toy_model_types")

PAY = model("pay", "SELECT y FROM pay")


@pytest.fixture
def people(db, pg, new_role):
    """Ana, Ben and a team that Ana is in. Each sees one row of `pay`."""
    db.migrate()
    pg.execute("""CREATE TABLE pay (who text, y int); GRANT SELECT ON pay TO PUBLIC;
        ALTER TABLE pay ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON pay USING (who = current_user)""")
    with ExitStack() as stack:
        found = []
        for y in (1, 20, 300):
            name, dsn = new_role()
            pg.execute("INSERT INTO pay VALUES (%s, %s)", (name, y))
            client = stack.enter_context(joinfit.connect(dsn))
            found.append(SimpleNamespace(name=name, dsn=dsn, db=client))
        pg.execute(f'GRANT "{found[2].name}" TO "{found[0].name}"')
        yield found


def refused(person, statement):
    with pytest.raises(QueryError) as raised:
        person.db.execute(statement)
    assert raised.value.sqlstate == "42501"


def test_a_job_is_run_only_by_its_owners_login(dsn, people, new_worker, cli):
    ana, ben, team = people
    job = ana.db.submit(PAY)
    for other in (dsn, ben.dsn, team.dsn):
        new_worker("--drain", dsn=other).join()
    assert ana.db.job(job).progress.endswith(f'logged in as "{ana.name}"')
    disguised = make_conninfo(
        ana.dsn, user="postgres", options="-crole=" + ana.name.replace(" ", r"\ ")
    )
    assert "which a job could undo" in cli("worker", "--lean", "--dsn", disguised)[2]

    new_worker(dsn=ana.dsn)
    ana.db.wait(job)
    assert ana.db.model("pay").mean == 1
    ana.db.wait(ana.db.submit(f"SELECT set_config('role', 'none', false); {PAY}"))
    assert ana.db.model("pay").mean == 1
    for role in ("postgres", ben.name):
        with pytest.raises(JobError, match="permission denied to set role"):
            ana.db.wait(ana.db.submit(f"SELECT set_config('role', '{role}', false); {PAY}"))


def test_a_team_runs_jobs_for_those_who_are_still_its_members(pg, people, new_worker):
    ana, ben, team = people
    with pytest.raises(QueryError, match="cannot submit a job for"):
        ben.db.submit(PAY, owner=team.name)
    named = ana.db.submit(PAY, owner=team.name)
    ana.db.execute(f'SET ROLE "{team.name}"')
    as_team = ana.db.submit(PAY)
    ana.db.execute("RESET ROLE")
    pg.execute(f'REVOKE "{team.name}" FROM "{ana.name}"')
    new_worker("--drain", dsn=team.dsn).join()
    assert ["no longer a member" in job.progress for job in team.db.jobs()] == [True, True]
    assert ana.db.jobs() == []
    pg.execute(f'GRANT "{team.name}" TO "{ana.name}"')
    ana.db.cancel(as_team)
    for attribute in ("BYPASSRLS", "SUPERUSER"):
        pg.execute(f'ALTER ROLE "{team.name}" {attribute}')
        new_worker("--drain", dsn=team.dsn).join()
        assert "is a superuser or has BYPASSRLS" in ana.db.job(named).progress
        pg.execute(f'ALTER ROLE "{team.name}" NO{attribute}')

    new_worker(dsn=team.dsn)
    ana.db.wait(named)
    assert (ana.db.models()[0].owner, ana.db.model("pay").mean) == (team.name, 300)
    assert ana.db.wait(ana.db.retrain("pay")).owner == team.name


def test_a_name_means_the_same_table_to_the_worker_or_is_refused(pg, people, new_worker):
    ana, _, team = people
    pg.execute(f'CREATE SCHEMA AUTHORIZATION "{ana.name}"')
    ana.db.execute("CREATE TABLE pay AS SELECT 5 AS y; GRANT SELECT ON pay TO PUBLIC")
    with pytest.raises(QueryError, match="would read another table"):
        ana.db.submit(PAY, owner=team.name)
    ana.db.execute(f'GRANT USAGE ON SCHEMA "{ana.name}" TO PUBLIC')
    new_worker(dsn=team.dsn)
    ana.db.wait(ana.db.submit(PAY, owner=team.name))
    assert ana.db.model("pay").mean == 5
    ana.db.execute("CREATE TEMP TABLE pay ()")
    with pytest.raises(QueryError, match="would read another table"):
        ana.db.submit(PAY)


@pytest.mark.parametrize("widened", [False, True])
def test_no_role_can_forge_a_jobs_bookkeeping(pg, people, new_worker, widened):
    ana, ben, _ = people
    if widened:  # as ALTER DEFAULT PRIVILEGES would have done
        pg.execute("GRANT ALL ON joinfit.job TO PUBLIC")
    pg.execute("SELECT pg_advisory_lock(7)")
    job = ana.db.submit(model("m", GATED))
    new_worker(dsn=ana.dsn)
    until(lambda: ana.db.job(job).status == "running")

    assert ben.db.jobs() == []
    with pytest.raises(QueryError, match="you have no job"):
        ben.db.execute(f"SELECT joinfit.cancel({job})")
    assert ben.db.execute("UPDATE joinfit.job SET status = 'cancelled' RETURNING id") == []
    insert = """INSERT INTO joinfit.job (statement, search_path, time_zone, owner{})
        VALUES ('', '', '', {})"""
    refused(ben, insert.format("", f"'{ana.name}'"))
    refused(ben, insert.format(", submitter", f"'{ana.name}', '{ana.name}'"))
    refused(ben, insert.format(", status", "current_user, 'done'"))
    for change in ("status = 'done'", "owner = 'postgres'", "lease = sha256('')", "attempts = 0"):
        refused(ana, f"UPDATE joinfit.job SET {change}")
    refused(ana, "SELECT joinfit._end_attempt(j, 'failed', '') FROM joinfit.job j")
    refused(ana, "SELECT joinfit._claim_job('', '', '1h')")
    assert ana.db.execute("DELETE FROM joinfit.job RETURNING id") == []
    assert ana.db.execute(
        "SELECT joinfit._release_job(id, lease, 'failed', '', '') FROM joinfit.job"
    ) == [(None,)]
    with pytest.raises(QueryError, match="gone to another worker"):
        ana.db.execute("SELECT joinfit._advance_job(id, lease, finished => true) FROM joinfit.job")

    pg.execute("SELECT pg_advisory_unlock(7)")
    ana.db.wait(job)
    posing = "SET application_name = 'joinfit worker'; SELECT joinfit._claim_job('', '', '1h')"
    with pytest.raises(JobError, match="a job cannot act as a worker"):
        ana.db.wait(ana.db.submit(posing))


def test_a_shared_model_can_be_read_and_nothing_more(people):
    ana, ben, _ = people
    for _ in range(2):
        ana.db.execute(PAY)
    with pytest.raises(RegistryError, match="there is no role 'nobody'"):
        ana.db.share("pay", "nobody")
    with pytest.raises(RegistryError, match="there is no model"):
        ben.db.share("pay", ben.name)
    ana.db.share("pay", ben.name)
    assert ben.db.model("pay").mean == ben.db.model("pay", 1).mean == 1

    for change in (ben.db.rollback, ben.db.prune, ben.db.retrain):
        with pytest.raises(RegistryError, match="only its owner"):
            change("pay")
    for change in (ben.db.share, ben.db.unshare):
        with pytest.raises(RegistryError, match="only its owner"):
            change("pay", "public")
    with pytest.raises(RegistryError, match="belongs to role"):
        ben.db.drop("pay")
    for table in PARTS:
        assert ben.db.execute(f"DELETE FROM joinfit.{table} RETURNING 1") == []
    assert ben.db.execute("UPDATE joinfit.model SET shared_with = '{public}' RETURNING 1") == []
    refused(ben, "INSERT INTO joinfit.model_version (model_id) VALUES (1)")
    refused(ben, "INSERT INTO joinfit.model_weight_block VALUES (2, 1, '{a}', '{a}', '{9}')")
    refused(ben, "INSERT INTO joinfit.model_vertex VALUES (2, 1, 'planted', NULL, '{9}')")
    refused(ben, "INSERT INTO joinfit.model_array VALUES (2, 'planted', 0, '<f8', '{}', '')")

    with pytest.raises(RegistryError, match="not shared with 'public'"):
        ana.db.unshare("pay", "public")
    ana.db.unshare("pay", ben.name)
    assert ben.db.models() == []
    assert all(ben.db.execute(f"SELECT 1 FROM joinfit.{table}") == [] for table in PARTS)


def test_a_name_means_your_model_then_your_teams_then_a_shared_one(people):
    ana, ben, team = people
    ben.db.execute(PAY)
    ben.db.share("pay", "PUBLIC")
    assert ana.db.model("pay").mean == 20
    team.db.execute(PAY)
    assert ana.db.model("pay").mean == 300
    ana.db.execute(model(f'"{ana.name}.pay"', "SELECT 7 AS y"))
    ana.db.execute(PAY)
    assert ana.db.model("pay").mean == 1
    assert ana.db.model(f"{ben.name}.pay").mean == 20
    assert (ana.db.model(f"{ana.name}.pay").mean, ana.db.model("pay").mean) == (7, 1)

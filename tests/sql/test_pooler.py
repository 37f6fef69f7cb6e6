"""Behind a transaction pooler, a script's settings last, and no backend keeps them."""

from contextlib import ExitStack, closing
from uuid import uuid4

import psycopg
import pytest

import joinfit
from joinfit.errors import QueryError
from joinfit.sql.connection import open_connection
from joinfit.sql.pooling import shares_backends
from tests.sql.snapshots.test_deployments import PGBOUNCER, pooled

pytestmark = pytest.mark.skipif(PGBOUNCER is None, reason="pgbouncer is not installed")

SIZE = 3
STATE = """
SELECT current_user, session_user, coalesce(current_setting('app.tenant', true), ''),
       ARRAY(SELECT name || '=' || setting FROM pg_settings WHERE source = 'session'
             AND name !~ '^(transaction_|application_name|client_encoding|client_connection)')
"""


def on_every_backend(dsn, query, size=SIZE):
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(dsn)) for _ in range(size)]
        return [client.execute(query).fetchone() for client in clients]


@pytest.fixture
def through(dsn):
    """A pool that lends its backends in turn. At the end each must be as it was at first."""
    state = f"{STATE}, current_setting('client_connection_check_interval')"
    with pooled(dsn, SIZE) as through:
        before = on_every_backend(through, state)
        yield through
        assert on_every_backend(through, state) == before


@pytest.fixture
def role(pg):
    name = f"analyst_{uuid4().hex}"
    pg.execute(f"""
        CREATE ROLE {name}; CREATE SCHEMA own AUTHORIZATION {name};
        CREATE TABLE own.t AS
        SELECT i AS id, i % 2 AS tenant, random() AS x, random() AS y
        FROM generate_series(1, 100) i;
        ALTER TABLE own.t OWNER TO {name};
        CREATE FUNCTION public.enter(int) RETURNS text LANGUAGE sql
        AS $$ SELECT set_config('app.tenant', $1::text, false) $$""")
    return name


def test_settings_apply_to_later_statements_and_calls(db, pg, through, role):
    db.migrate()
    with joinfit.connect(through) as client:
        model = client.execute(f"""
            SET search_path = own, public; SET app.tenant = 1; SET ROLE {role};
            CREATE TABLE u AS SELECT * FROM t WHERE tenant = current_setting('app.tenant')::int;
            VACUUM ANALYZE u;
            CREATE MODEL m OPTIONS (model_type = 'linear_reg', label = 'y') AS
            SELECT y, x FROM u WHERE tenant = current_setting('app.tenant')::int""")
        assert model.record.counts["rows"] == 50
        assert [(each.name, each.owner) for each in client.models()] == [("m", role)]
        assert client.model("m").record.search_path == "own, public"
        assert len(model.predict("TABLE u")) == model.predict_into("scores", "TABLE u") == 50
    owners = "SELECT tableowner FROM pg_tables WHERE schemaname = 'own'"
    assert pg.execute(owners).fetchall() == [(role,)] * 3


@pytest.mark.parametrize(
    "script",
    [
        "SET work_mem = '7MB'; SELECT set_config('search_path', '', false)",
        "SET work_mem = '7MB'; SET jit = off; RESET work_mem",
        "SET work_mem = '7MB'; SET app.tenant = 1; RESET ALL",
        "SET work_mem = '7MB'; SET ROLE {role}; DISCARD ALL",
        "SET ROLE {role}; SET ROLE NONE",
        "SET log_min_duration_statement = 9999; SET SESSION AUTHORIZATION {role}",
        "SELECT enter(4)",
        "DO $$ BEGIN SET app.tenant = 2; END $$",
        "SET jit = off; BEGIN; SET work_mem = '7MB'; SET LOCAL app.tenant = 3; COMMIT",
        "SET jit = off; BEGIN; SET work_mem = '7MB'; ROLLBACK",
        "SET jit = off; BEGIN; SAVEPOINT a; SET work_mem = '7MB'; ROLLBACK TO a; COMMIT",
        "SET jit = off; BEGIN; SET work_mem = '7MB'; COMMIT AND CHAIN; SET jit = on; ROLLBACK",
        "SET jit = off; BEGIN; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT 1; END",
        "SET default_transaction_read_only = on; CREATE TABLE refused ()",
        "SET jit = off; BEGIN; SET work_mem = '7MB'; SELECT 1 / 0; COMMIT",
        "SET jit = off; SET ROLE {role}; VACUUM no_such_table",
        "SET jit = off; DO $$ BEGIN COMMIT; ASSERT current_setting('jit') = 'off'; END $$",
        "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'; SET client_encoding = 'LATIN1'",
    ],
)
def test_a_script_leaves_the_same_state_as_without_a_pooler(dsn, through, role, script):
    def outcome(target):
        with joinfit.connect(target) as client:
            try:
                client.execute(script.format(role=role))
                failure = None
            except QueryError as error:
                failure = error.sqlstate
            return failure, [client.execute(STATE) for _ in range(SIZE)]

    assert outcome(through) == outcome(dsn)


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("round_robin", [0, 1])
def test_a_pooler_in_transaction_mode_is_told_however_it_lends(dsn, size, round_robin):
    with pooled(dsn, size, round_robin=round_robin) as through:
        on_every_backend(through, "SELECT 1", size)
        with closing(open_connection(through)) as connection:
            assert shares_backends(connection, through)


def test_a_pooler_in_session_mode_shares_no_backend(dsn):
    with pooled(dsn, 2, mode="session") as through, closing(open_connection(through)) as connection:
        assert not shares_backends(connection, through)

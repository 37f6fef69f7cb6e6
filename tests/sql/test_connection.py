import socket
import traceback

import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

import joinfit
from joinfit.errors import ConnectionFailed, QueryError
from joinfit.sql import connection

SECRET = "hunter2"


def url_of(dsn):
    values = conninfo_to_dict(dsn)
    query = {"host": values["host"], "port": values["port"]}
    return sa.URL.create(
        "postgresql+psycopg", "postgres", "p@ss w/", database=values["dbname"], query=query
    )


def test_every_kind_of_target(dsn, monkeypatch):
    values, url = conninfo_to_dict(dsn), url_of(dsn)
    text = url.set(password=SECRET).render_as_string(hide_password=False)
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    for target in (dsn, url, engine, text, text.replace("postgresql+psycopg", "postgres"), None):
        if target is None:
            for name, value in values.items():
                monkeypatch.setenv(f"PG{'DATABASE' if name == 'dbname' else name.upper()}", value)
        with joinfit.connect(target) as db:
            found = db.execute("SELECT current_database(), current_setting('application_name')")
        assert found == [(values["dbname"], "joinfit")]


def test_an_engines_settings_carry_over(dsn, new_role):
    role, _ = new_role()
    engine = sa.create_engine(
        url_of(dsn), connect_args={"options": "-cwork_mem=7MB"}, poolclass=sa.NullPool
    )

    @sa.event.listens_for(engine, "connect")
    def set_up(raw, _):
        raw.execute(f'SET search_path = "a b", public; SET ROLE "{role}"')
        raw.commit()

    with joinfit.connect(engine) as db:
        found = db.execute(
            "SELECT current_setting('work_mem'), current_setting('search_path'), user"
        )
    assert found == [("7MB", '"a b", public', role)]


@pytest.mark.parametrize(
    "target",
    [
        f"postgresql://me:a@{SECRET}@localhost/db",
        f"postgresql://me:{SECRET}/a@localhost/db",
        f"postgresql://me:{SECRET}%zz@localhost/db",
        f"postgresql://me:{SECRET}",
        f"postgresql://me:{SECRET}@[::1/db",
        f"postgresql:/me:{SECRET}@localhost/db",
        f"mysql://me:{SECRET}@localhost/db",
        f"jdbc:postgresql://localhost/db?password={SECRET}",
        f"password=my {SECRET}",
        f"password='{SECRET}",
        f"Host=localhost;Password={SECRET}",
        f"host=localhost;password={SECRET}",
        f"host=postgresql://me:{SECRET}@localhost",
        sa.URL.create("postgresql", password=SECRET, query={"unheard_of": "1"}),
    ],
)
def test_a_malformed_dsn_is_not_quoted(target):
    with pytest.raises(ConnectionFailed, match="malformed") as caught:
        joinfit.connect(target)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("target", [42, sa.make_url("sqlite://"), sa.create_engine("sqlite://")])
def test_other_targets_are_refused(target):
    with pytest.raises(ConnectionFailed, match=r"give a DSN|needs PostgreSQL"):
        joinfit.connect(target)


def test_a_server_that_never_answers_times_out(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://me:{SECRET}@127.0.0.1:{silent.getsockname()[1]}/db"
        with pytest.raises(ConnectionFailed, match="timeout expired"):
            joinfit.connect(url)


def test_errors_carry_the_servers_words(db):
    with pytest.raises(QueryError) as caught:
        db.execute("DO $$ BEGIN RAISE 'no' USING DETAIL = 'why', HINT = 'how'; END $$")
    assert (str(caught.value), caught.value.sqlstate) == ("no\nDETAIL: why\nHINT: how", "P0001")
    with pytest.raises(QueryError) as caught:
        db.execute("SELECT 1;\nSELECT 1,\n2, nope")
    assert str(caught.value) == 'column "nope" does not exist\n  2, nope\n     ^'
    assert caught.value.line == 3
    with pytest.raises(ConnectionFailed, match="was lost"):
        db.execute("SELECT pg_terminate_backend(pg_backend_pid())")

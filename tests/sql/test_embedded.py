import os
import stat
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

from joinfit.errors import ServerError
from joinfit.sql import embedded
from joinfit.sql.embedded import Server


@pytest.fixture
def folder():
    """Not pytest's own, which the unprivileged user cannot reach when the tests run as root."""
    with TemporaryDirectory(prefix="joinfit test's ") as name:
        yield Path(name)


def test_the_packaged_server_keeps_its_data_and_stays_private(folder, monkeypatch):
    monkeypatch.delenv("JOINFIT_PG_BIN", raising=False)
    monkeypatch.setenv("PGPORT", "1")
    monkeypatch.setattr(embedded, "machine_binaries", list)
    can_run = Server._can_run  # as if the package were in a home that only its owner can enter
    monkeypatch.setattr(Server, "_can_run", lambda s, at: folder in at.parents and can_run(s, at))

    server = Server(folder)
    with server.started({"work_mem": "7MB"}), psycopg.connect(server.dsn) as connection:
        connection.execute("CREATE TABLE t AS SELECT current_setting('work_mem')")
        assert connection.execute("SHOW listen_addresses").fetchone() == ("",)
        sockets = Path(connection.info.host).stat()
        assert (stat.S_IMODE(sockets.st_mode), sockets.st_uid != 0) == (0o700, True)
        with Server(folder).started():
            pass
        assert server.running
    assert not server.running
    with Server(folder).started(), psycopg.connect(server.dsn) as connection:
        assert connection.execute("TABLE t").fetchall() == [("7MB",)]


def test_a_first_start_that_was_interrupted_begins_again(folder, monkeypatch):
    def interrupted(server, program, *arguments):
        (server.data / "PG_VERSION").write_text("15")
        raise KeyboardInterrupt

    server = Server(folder)
    with monkeypatch.context() as patch:
        patch.setattr(Server, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            server.start()
    with server.started():
        assert server.running


def test_a_failed_start_shows_the_servers_log(folder):
    with pytest.raises(ServerError, match="unheard_of"):
        Server(folder).start({"unheard_of": "1"})


def test_a_wrong_choice_of_programs_is_named(folder, monkeypatch):
    monkeypatch.setenv("JOINFIT_PG_BIN", str(folder))
    with pytest.raises(ServerError, match="JOINFIT_PG_BIN"):
        Server(folder).start()


def test_another_users_folder_is_refused(folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.raises(ServerError, match="belongs to another user"):
        Server(folder)

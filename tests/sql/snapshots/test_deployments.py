"""Training through pgbouncer, on a hot standby, and after a dump and restore."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import joinfit
from joinfit.errors import RegistryError
from joinfit.sql.embedded import Server
from tests.engine.join.reference import Join, assert_weights, train
from tests.engine.join.shop import SHOP, STAR
from tests.engine.join.watching import At, wait_for

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
SETTINGS = "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction%'"
POOLERS_OWN = {"application_name", "client_encoding"}  # it sets these for each client
POOLER = """
[databases]
* = host={host} port={port}
[pgbouncer]
unix_socket_dir = {folder}
auth_type = trust
auth_file = {folder}/users
pool_mode = {mode}
default_pool_size = {size}
server_round_robin = {round_robin}
"""


def is_listening(path):
    """The socket's file appears a moment before the pooler accepts connections on it."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextmanager
def pooled(dsn, size, mode="transaction", round_robin=1):
    with TemporaryDirectory() as folder:
        settings = Path(folder, "pgbouncer.ini")
        given = {"size": size, "mode": mode, "round_robin": round_robin, **conninfo_to_dict(dsn)}
        settings.write_text(POOLER.format(folder=folder, **given))
        Path(folder, "users").write_text('"postgres" ""\n')
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)
        with subprocess.Popen([PGBOUNCER, "-q", settings], user=user) as process:
            try:
                while not is_listening(Path(folder, ".s.PGSQL.6432")):
                    assert process.poll() is None
                    time.sleep(0.01)
                yield make_conninfo(dsn, host=folder, port=6432)
            finally:
                process.kill()


@pytest.mark.skipif(PGBOUNCER is None, reason="pgbouncer is not installed")
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.usefixtures("shop")
def test_pgbouncer_in_transaction_mode(pg, dsn, helped, size):
    join = Join.of(pg, STAR)
    with pooled(dsn, size) as through, joinfit.connect(through) as db:
        # Often enough for a driver to prepare statements, which the next connection would lack.
        for execution in ("database", "client") * 4:
            train(db, STAR, "m", replace=True, execution=execution, timeout=20)
            assert_weights(db.model("m"), join.ridge(0.1))
        assert db.model("m").evaluate(STAR)["rows"] == len(join.label)
        assert len(db.model("m").predict(STAR)) == len(join.label) + join.unlabelled
        assert (len(helped) > 1) == (size > 1)
        for _ in range(size):
            assert {name for (name,) in db.execute(SETTINGS)} <= POOLERS_OWN


@pytest.fixture(scope="module")
def replicated():
    """The DSNs of a primary with the shop, and of a standby that waits for no reader."""
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        primary, standby = Server(Path(first)), Server(Path(second))
        with primary.started({"fsync": "off"}):
            with psycopg.connect(primary.dsn) as pg:
                pg.execute(SHOP)
            standby.run("pg_basebackup", "-d", primary.dsn, "-R", "-N", "-c", "fast")
            with standby.started({"fsync": "off", "max_standby_streaming_delay": "0"}):
                yield primary.dsn, standby.dsn


def test_a_hot_standby(replicated, helped):
    with (
        psycopg.connect(replicated[1], autocommit=True) as pg,
        joinfit.connect(replicated[1]) as db,
    ):
        expected = Join.of(pg, STAR).ridge(0.1)
        for execution in ("database", "client"):
            assert_weights(train(db, STAR, execution=execution), expected)
        assert len(helped) > 1
        with pytest.raises(RegistryError, match=r"standby|read-only"):
            train(db, STAR, "stored")


@pytest.mark.parametrize("conflict", ["VACUUM sales", "BEGIN; LOCK sales; COMMIT"])
def test_a_standby_that_ends_the_transaction_is_tried_again(replicated, conflict):
    primary, standby = (psycopg.connect(dsn, autocommit=True) for dsn in replicated)

    def replay_a_conflict():
        primary.execute("UPDATE sales SET y = y + qty")
        primary.execute(conflict)
        primary.execute("UPDATE cities SET people = people")  # its commit flushes the log
        [(position,)] = primary.execute("SELECT pg_current_wal_lsn()::text")
        wait_for(standby, f"pg_last_wal_replay_lsn() >= '{position}'")

    progress = At("summing the join", replay_a_conflict)
    with primary, standby, joinfit.connect(replicated[1], progress=progress) as db:
        assert_weights(train(db, STAR), Join.of(primary, STAR).ridge(0.1))


@pytest.mark.usefixtures("shop")
def test_a_restored_dump_predicts_and_trains(dsn, db, new_database):
    query, restored = f"{STAR} ORDER BY s.id", new_database()
    expected = train(db, STAR, "m").predict(query)
    with TemporaryDirectory() as folder:
        programs = Server(Path(folder)).binaries
        dump = subprocess.check_output([programs / "pg_dump", "-Fc", dsn])
        subprocess.run([programs / "pg_restore", "-d", restored], input=dump, check=True)
    with joinfit.connect(restored) as other:
        np.testing.assert_array_equal(other.model("m").predict(query), expected)
        np.testing.assert_allclose(train(other, STAR, "m", replace=True).predict(query), expected)

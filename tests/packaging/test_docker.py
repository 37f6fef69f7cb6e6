"""The compose file, checked and then played out with no Docker."""

import os
import re
import subprocess
import sysconfig
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import yaml
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from joinfit.sql.embedded import Server
from tests.toy import ROOT

TEXT = (ROOT / "docker-compose.yml").read_text()
COMPOSE = yaml.safe_load(re.sub(r"\$\{\w+:-(.*?)\}", r"\1", TEXT))  # each variable's default
SERVICES = COMPOSE["services"]


def test_the_compose_file_is_sound():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for volume in service.get("volumes", []):
            source = volume.partition(":")[0]
            assert (ROOT / source).is_file() if source[0] == "." else source in COMPOSE["volumes"]
        for name, need in service.get("depends_on", {}).items():
            assert SERVICES[name].get("profiles") in (None, service.get("profiles"))
            if need["condition"] == "service_healthy":
                assert "test" in SERVICES[name]["healthcheck"]
            else:
                assert "restart" not in SERVICES[name]
    gpu = SERVICES["worker-gpu"]
    assert (gpu["profiles"], gpu["command"]) == (["gpu"], SERVICES["worker"]["command"])
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]

    image = (ROOT / "Dockerfile").read_text()
    assert set(gpu["build"]["args"]) == set(re.findall(r"^ARG (\w+)", image, re.MULTILINE))
    assert re.search(r'^USER [1-9]\d*\n.*\nENTRYPOINT \["joinfit"\]$', image, re.MULTILINE)
    sent = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    packaged = re.findall(r'^"joinfit.*" = "(\w+)', (ROOT / "pyproject.toml").read_text(), re.M)
    assert set(packaged) <= set(sent)
    for link in (path for name in sent for path in (ROOT / name).rglob("*") if path.is_symlink()):
        assert any(link.resolve().is_relative_to(ROOT.resolve() / name) for name in sent), link


def test_the_image_has_the_torch_that_is_tested():
    [pinned] = re.findall(r"torch==\S+", (ROOT / "Dockerfile").read_text())
    assert pinned in (ROOT / "requirements/dev.txt").read_text().splitlines()


def test_the_compose_files_commands_train_the_demo(tmp_path):
    program = Path(sysconfig.get_path("scripts")) / "joinfit"
    needs = {name: s.get("depends_on", {}) for name, s in SERVICES.items() if "profiles" not in s}
    first, *others = TopologicalSorter(needs).static_order()
    assert [first, *others] == ["postgres", "migrate", "load", "worker", "submit"]

    with ExitStack() as stack:
        server = Server(Path(stack.enter_context(TemporaryDirectory())))
        stack.enter_context(server.started({"fsync": "off"}))
        subprocess.run(
            [server.binaries / "psql", "-XvON_ERROR_STOP=1", "-fdocker/init.sql", server.dsn],
            cwd=ROOT,
            env=os.environ | SERVICES[first]["environment"],
            check=True,
        )
        address = conninfo_to_dict(server.dsn)
        here = {"PGHOST": address["host"], "PGPORT": address["port"], "JOINFIT_DSN": ""}
        for service in map(SERVICES.get, others):
            command = [program, *(tmp_path if a[0] == "/" else a for a in service["command"])]
            environment = os.environ | service["environment"] | here
            if "restart" in service:
                worker = stack.enter_context(subprocess.Popen(command, env=environment))
                stack.callback(worker.terminate)
            else:
                subprocess.run(command, env=environment, check=True)
        with psycopg.connect(make_conninfo(server.dsn, dbname="joinfit")) as pg:
            assert pg.execute("""
                SELECT j.status, m.name, r.rolsuper FROM joinfit.jobs j
                JOIN joinfit.models m ON j.models = ARRAY[m.name]
                JOIN pg_roles r ON r.rolname = m.owner ORDER BY j.id""").fetchall() == [
                ("done", "demo_delay", False),
                ("done", "demo_fleet", False),
                ("done", "demo_delay_embedded", False),
            ]
    assert worker.returncode == 0

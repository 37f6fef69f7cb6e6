"""A private PostgreSQL server, for the demo, the tests and the benchmarks."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp


@contextmanager
def temporary_server(settings: Mapping[str, str] | None = None) -> Iterator[str]:
    """Start a server on a socket in a private folder, and yield its superuser's DSN."""
    binaries = Path(
        os.environ.get("JOINFIT_PG_BIN") or max(Path("/usr/lib/postgresql").glob("*/bin"))
    )
    folder = Path(mkdtemp(prefix="joinfit-"))
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)

    def run(program: str, *arguments: str) -> None:
        command = [binaries / program, "-D", folder / "data", *arguments]
        subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    run("initdb", "-U", "joinfit", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
    values = {"listen_addresses": "", "unix_socket_directories": folder, **(settings or {})}
    with (folder / "data" / "postgresql.conf").open("a") as conf:
        conf.writelines(f"{name} = '{value}'\n" for name, value in values.items())
    run("pg_ctl", "-w", "-l", str(folder / "log"), "start")
    try:
        yield f"host={folder} user=joinfit dbname=postgres"
    finally:
        run("pg_ctl", "-w", "-m", "immediate", "stop")
        shutil.rmtree(folder)

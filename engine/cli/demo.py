"""The `joinfit demo` command: choose a server, and run the tour of `engine/demo` on it."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from joinfit.engine.cli.connecting import connected, names_a_database
from joinfit.engine.cli.listings import jobs_text
from joinfit.engine.demo import tour
from joinfit.engine.worker.queue import Queue
from joinfit.errors import ServerError
from joinfit.sql.connection import conninfo_of
from joinfit.sql.embedded import Server, kept_folder


def demo(dsn: str | None, embedded: bool, psql: bool, load: bool, submit: bool) -> None:
    """Run the tour, or the part of it that a flag asks for."""
    if load or submit:
        with connected(dsn) as trainer:
            tour.load_tables(trainer)
            if submit:
                tour.submit_models(trainer)
                print(jobs_text(Queue(trainer.session).listing()))
        return
    if psql:
        _open_psql(Server(kept_folder("demo")))
        return
    if embedded or not names_a_database(dsn):
        server = Server(kept_folder("demo"))
        with server.started(), connected(server.dsn) as trainer:
            tour.run(trainer)
        print(f"\nThe demo's server has stopped, and its data is kept in {server.folder}.")
        command = f"{_this_program()} demo --psql"
    else:
        with connected(dsn) as trainer:
            tour.run(trainer)
        command = shlex.join(["psql", _without_password(dsn)]) if dsn else "psql"
    print(f"\nTo look around in psql (try: TABLE joinfit.models; \\dt {tour.SCHEMA}.*), run:\n")
    print(f"    {command}")


def _open_psql(server: Server) -> None:
    if not any(server.data.iterdir()):
        raise ServerError("there is no demo database yet: run `joinfit demo --embedded` first")
    dsn = make_conninfo(server.dsn, options=f"-csearch_path={tour.SCHEMA},public")
    with server.started():
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for psql, to cancel a query
        subprocess.run([server.binaries / "psql", dsn], check=False)


def _without_password(dsn: str) -> str:
    values = conninfo_to_dict(conninfo_of(dsn))
    return make_conninfo(
        **{name: str(value) for name, value in values.items() if "password" not in name}
    )


def _this_program() -> str:
    """Return what the user must type to run joinfit, whose environment may not be active."""
    found = shutil.which("joinfit")
    on_path = found is not None and os.path.samefile(found, sys.argv[0])
    return "joinfit" if on_path else shlex.quote(os.path.abspath(sys.argv[0]))

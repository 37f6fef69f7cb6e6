"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import NoReturn

from joinfit.errors import Error

_DSN = re.compile(r"://|password\s*=", re.IGNORECASE)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    signal.signal(signal.SIGTERM, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not stop a job
    try:
        name = arguments.pop("command")
        module = "joinfit.engine.demo.tour" if name == "demo" else "joinfit.engine.commands"
        getattr(import_module(module), name)(**arguments)
        sys.stdout.flush()
    except Error as error:
        place = f"{arguments['file']}:{error.line}: " if error.line and "file" in arguments else ""
        print(f"joinfit: {place}{error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("joinfit: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 128 + signal.SIGPIPE
    return 0


def _terminate(number: int, frame: FrameType | None) -> None:
    """Leave as on Ctrl-C: the driver cancels its query, and an embedded server is stopped."""
    raise SystemExit(128 + number)


def _job_file(text: str) -> Path:
    if _DSN.search(text) and not os.path.exists(text):
        raise argparse.ArgumentTypeError("this is a connection string, which goes after --dsn")
    return Path(text)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse quotes the arguments that it cannot place, and one may hold a password."""
        if _DSN.search(message):
            message = "a connection string goes after the command and --dsn, in quotes"
        super().error(message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="joinfit", description="Train models on joins and graphs in PostgreSQL.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--dsn",
            default=os.environ.get("JOINFIT_DSN") or None,
            help="a libpq connection string or URL (else JOINFIT_DSN, else the PG* variables)",
        )
        return command

    demo = add("demo", "train two models on the flights that left New York in 2013")
    demo.add_argument(
        "--embedded", action="store_true", help="use a private server, even if a database is named"
    )
    demo.add_argument("--psql", action="store_true", help="open psql on the private server")
    for name, summary in (
        ("run", "run a job file: SQL, CREATE MODEL, EXPLAIN CREATE MODEL and DROP MODEL"),
        ("explain", "show the plan of each model in a job file, and change nothing"),
    ):
        add(name, summary).add_argument(
            "file", type=_job_file, help="a job file, or - for standard input"
        )
    add("migrate", "create the joinfit schema, or bring it up to date").add_argument(
        "--grant",
        nargs="*",
        default=["public"],
        metavar="ROLE",
        help="the roles that may then store models of their own (default: all)",
    )
    add("models", "list the stored models").add_argument(
        "--json", dest="as_json", action="store_true", help="print JSON"
    )
    return parser

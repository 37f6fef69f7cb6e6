"""Parse the command line, run the command, and turn its errors into messages and exit codes.

Nothing heavy is imported until the command is known, so that `--help` answers at once.
"""

import argparse
import atexit
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from keyword import iskeyword
from pathlib import Path
from types import FrameType
from typing import NoReturn

from joinfit.engine import imports
from joinfit.errors import Error

_LOOKS_LIKE_DSN = re.compile(r"://|password\s*=", re.IGNORECASE)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `joinfit` program, and return its exit status."""
    arguments = vars(_parser().parse_args(argv))
    atexit.register(gc.freeze)  # skips a slow, useless garbage collection at exit
    signal.signal(signal.SIGTERM, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not stop a job
    try:
        name = arguments.pop("command")
        module = "demo" if name == "demo" else "commands"
        function = f"{name}_" if iskeyword(name) else name
        imports.load(f"joinfit.engine.cli.{module}:{function}")(**arguments)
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
    """Exit on SIGTERM as on Ctrl-C, so that queries are cancelled and a private server stops."""
    raise SystemExit(128 + number)


def _job_file(text: str) -> Path:
    if _LOOKS_LIKE_DSN.search(text) and not os.path.exists(text):
        raise argparse.ArgumentTypeError("this is a connection string, which goes after --dsn")
    return Path(text)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Report a usage error without quoting an argument that may hold a password."""
        if _LOOKS_LIKE_DSN.search(message):
            message = "a connection string goes after the command and --dsn, in quotes"
        super().error(message)


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"joinfit {version('joinfit')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="joinfit", description="Train models on joins and graphs in PostgreSQL."
    )
    parser.add_argument(
        "--version",
        action=_PrintVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="print joinfit's version",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--dsn",
            default=os.environ.get("JOINFIT_DSN") or None,
            help="a libpq connection string or URL (else JOINFIT_DSN, else the PG* variables)",
        )
        return command

    demo = add("demo", "train three models on the flights that left New York in 2013")
    mode = demo.add_mutually_exclusive_group()
    _flag(mode, "--embedded", "use a private server, even if a database is named")
    _flag(demo, "--psql", "open psql on the private server")
    _flag(mode, "--load", "only load the tables")
    _flag(mode, "--submit", "load the tables, and have a worker train the models")

    run = add("run", "run a job file: SQL, CREATE MODEL, EXPLAIN CREATE MODEL and DROP MODEL")
    explain = add("explain", "show the plan of each model in a job file, and change nothing")
    submit = add("submit", "queue a job file for a worker, and print the job's id")
    for command in (run, explain, submit):
        command.add_argument("file", type=_job_file, help="a job file, or - for standard input")
    submit.add_argument("--owner", metavar="ROLE", help="the team role whose worker is to run it")
    _flag(submit, "--idempotent", "its SQL can safely run twice, so it may always be retried")
    _flag(submit, "--wait", "wait until it ends, and print its output")
    add("cancel", "stop a queued or running job").add_argument("job", type=int)
    _worker_options(add("worker", "run the queued jobs of the role that it logs in as"))

    migrate = add("migrate", "create the joinfit schema, or bring it up to date")
    migrate.add_argument(
        "--grant",
        nargs="*",
        metavar="ROLE",
        help="the roles that may then store models of their own (default: those that may now,"
        " or all if it is open to none)",
    )
    _flag(migrate, "--sql", "print the statements, and run nothing")
    for name, summary in (("models", "list the stored models"), ("jobs", "list the jobs")):
        add(name, summary).add_argument(
            "--json", dest="as_json", action="store_true", help="print JSON"
        )

    report = add("report", "write a page of HTML about a model")
    export = add("export", "write a model to a file that `joinfit import` reads, or as SQL")
    for command, default in ((report, "MODEL.html"), (export, "MODEL.joinfit, or print the SQL")):
        command.add_argument("model")
        command.add_argument("--version", type=int, help="default: the current one")
        command.add_argument(
            "-o", "--output", type=Path, metavar="FILE", help=f"default: {default}"
        )
    report.add_argument("--query", help="a SELECT of the rows to evaluate the model on")
    export.add_argument("--format", dest="form", choices=("joinfit", "sql"), default="joinfit")
    export.add_argument("--query", help="for --format sql: a SELECT of the rows to score")
    export.add_argument(
        "--for-scoring",
        dest="whole",
        action="store_false",
        help="leave out its query, plan, aggregates and edges",
    )
    load = add("import", "store the model in a file that `joinfit export` wrote")
    load.add_argument("archive", type=_job_file, metavar="file")
    load.add_argument("--name", help="default: the name that it had")
    _flag(load, "--replace", "store it as the next version of a model of that name")
    return parser


def _worker_options(worker: argparse.ArgumentParser) -> None:
    worker.add_argument(
        "--memory-limit", metavar="SIZE", help="fail a job whose process passes this, such as 8GB"
    )
    worker.add_argument(
        "--checkpoints",
        type=Path,
        metavar="FOLDER",
        help="where graph jobs keep their checkpoints (default: ~/.cache/joinfit)",
    )
    worker.add_argument(
        "--lease",
        default="30s",
        metavar="TIME",
        help="how long this worker may be silent before others take its job (default: 30s)",
    )
    _flag(worker, "--drain", "exit when no job is waiting")
    _flag(worker, "--lean", "save memory: load Torch for each job that needs it, not once")


def _flag(command: argparse._ActionsContainer, name: str, summary: str) -> None:
    command.add_argument(name, action="store_true", help=summary)

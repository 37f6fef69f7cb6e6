"""Carry out the commands of the command line, with a function for each.

A function's parameters are its command's arguments, as `main` parsed them. Results go to standard
output, and progress goes to standard error.
"""

import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from joinfit.engine.api.database import Database
from joinfit.engine.cli.connecting import connected, names_a_database
from joinfit.engine.cli.listings import jobs_text, json_text, models_text
from joinfit.engine.options import Option, check_option
from joinfit.engine.registry.schema import migration_sql
from joinfit.engine.registry.storing import keep_unstored_model
from joinfit.engine.statements.display import result_text
from joinfit.engine.statements.script import explain_script, run_script
from joinfit.errors import Error, OptionError, StatementError
from joinfit.files import replacing
from joinfit.migrations import HEAD
from joinfit.sql.lexer import statements

_STANDARD_STREAM = Path("-")  # in place of a file: standard input or output


def run(dsn: str | None, file: Path) -> None:
    """Run a job file, and print each statement's result."""
    script = _read(file)
    if not any(statements(script)):
        raise StatementError(f"{file} has no statements")
    with connected(dsn) as trainer:
        try:
            for statement, result in run_script(trainer, script):
                print(result_text(statement, result), flush=True)
        except Error as error:
            keep_unstored_model(error, Path())
            raise
        if trainer.in_transaction:
            raise StatementError(
                f"{file} ends inside a transaction, which was rolled back: add COMMIT"
            )


def explain(dsn: str | None, file: Path) -> None:
    """Print the plan of each model in a job file, and change nothing."""
    script = _read(file)
    found = False
    with connected(dsn) as trainer:
        for statement, plan in explain_script(trainer, script):
            print(f"model {statement.name}\n{plan}\n", flush=True)
            found = True
    if not found:
        raise StatementError(f"{file} has no CREATE MODEL statement to explain")


def submit(dsn: str | None, file: Path, owner: str | None, idempotent: bool, wait: bool) -> None:
    """Queue a job file, and print the job's id."""
    script = _read(file)
    with _database(dsn) as db:
        job = db.submit(script, owner=owner, idempotent=idempotent)
        print(job, flush=True)
        if wait:
            print(db.wait(job).output, end="")


def cancel(dsn: str | None, job: int) -> None:
    """Stop a queued or running job."""
    with _database(dsn) as db:
        stopped = db.cancel(job)
        print(f"job {job} is {'' if stopped else 'already '}{db.job(job).status}")


def worker(
    dsn: str | None,
    memory_limit: str | None,
    checkpoints: Path | None,
    lease: str,
    drain: bool,
    lean: bool,
) -> None:
    """Run queued jobs until the process is told to stop."""
    from joinfit.engine.worker.worker import Worker, WorkerSettings

    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    settings = WorkerSettings(
        checkpoints=(checkpoints or cache / "joinfit").absolute(),
        lease=check_option(Option("--lease", "seconds", at_least=1, at_most=86_400), lease),
        memory_limit=check_option(Option("--memory-limit", "bytes", above=0), memory_limit),
        drain=drain,
        lean=lean,
    )
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("joinfit.worker").setLevel(logging.INFO)
    Worker(dsn, settings).run()


def migrate(dsn: str | None, grant: Sequence[str] | None, sql: bool) -> None:
    """Create or upgrade the joinfit schema, or print the SQL that would."""
    if sql and not names_a_database(dsn):
        print(migration_sql(None, grant), end="")
        return
    with connected(dsn) as trainer:
        if sql:
            print(trainer.registry.migration_sql(grant), end="")
            return
        earlier = trainer.registry.migrate(grant)
        users = trainer.registry.users()
    print(f"the joinfit schema {'was already' if earlier == HEAD else 'is now'} at revision {HEAD}")
    print(f"models can be stored by: {', '.join(users) or 'its owner'}")


def models(dsn: str | None, as_json: bool) -> None:
    """List the stored models."""
    with _database(dsn) as db:
        listing = db.models()
    print(json_text(listing) if as_json else models_text(listing))


def jobs(dsn: str | None, as_json: bool) -> None:
    """List the jobs."""
    with _database(dsn) as db:
        listing = db.jobs()
    print(json_text(listing) if as_json else jobs_text(listing))


def report(
    dsn: str | None, model: str, version: int | None, output: Path | None, query: str | None
) -> None:
    """Write a model's HTML report."""
    with _database(dsn) as db:
        page = db.model(model, version).report(query)
    _write(page, output or _file_named(model, ".html"))


def export(
    dsn: str | None,
    model: str,
    version: int | None,
    output: Path | None,
    form: str,
    query: str | None,
    whole: bool,
) -> None:
    """Write a model as a file that `joinfit import` reads, or as a SELECT that scores rows."""
    if query is not None and form != "sql":
        raise OptionError("--query goes with --format sql")
    if output == _STANDARD_STREAM and form != "sql":
        raise OptionError("a model's archive is not text: name a file after -o")
    with _database(dsn) as db:
        if form == "sql":
            found = db.model(model, version)
            if not hasattr(found, "to_sql"):
                raise OptionError(f"a {found.record.model_type} model cannot be written as SQL")
            _write(f"{found.to_sql(query)};\n", output or _STANDARD_STREAM)
        else:
            output = output or _file_named(model, ".joinfit")
            db.export_model(model, output, version, whole=whole)
            print(f"wrote {output}")


def import_(dsn: str | None, archive: Path, name: str | None, replace: bool) -> None:
    """Store the model in a file that `joinfit export` wrote."""
    with _database(dsn) as db:
        model = db.import_model(archive, name, replace=replace)
    print(f"imported {model.name}: {model.record.model_type}, version {model.version}")


def _read(file: Path) -> str:
    try:
        source = sys.stdin.fileno() if file == _STANDARD_STREAM else file
        with open(source, encoding="utf-8-sig") as stream:
            return stream.read()
    except OSError as error:
        raise StatementError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = 1 + error.object.count(b"\n", 0, error.start)
        raise StatementError(f"{file} is not UTF-8 (line {line}): save it as UTF-8") from None


def _database(dsn: str | None) -> Database:
    return Database(dsn, progress=True)


def _file_named(model: str, suffix: str) -> Path:
    """Name a file in the current folder after a model, whatever characters its name holds."""
    return Path(re.sub(r"[^\w.-]|^[.-]", "_", model)[:60] + suffix)


def _write(text: str, output: Path) -> None:
    if output == _STANDARD_STREAM:
        sys.stdout.buffer.write(text.encode())
        return
    with replacing(output) as file:
        file.write(text.encode())
    print(f"wrote {output}")

"""What the command line's commands do. Results go to standard output, and progress to error."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from joinfit.engine.api.database import Database
from joinfit.engine.cli.listings import jobs_text, json_text, models_text
from joinfit.engine.options import Option, check_option
from joinfit.engine.progress import shown_progress
from joinfit.engine.registry.schema import migration_sql
from joinfit.engine.registry.storing import keep_unstored_model
from joinfit.engine.statements.display import result_text
from joinfit.engine.statements.script import explain_script, run_script
from joinfit.engine.trainer import ModelTrainer
from joinfit.errors import Error, OptionError, StatementError
from joinfit.files import replacing
from joinfit.migrations import HEAD
from joinfit.sql.lexer import statements
from joinfit.sql.session import Session

_STANDARD = Path("-")
_PG_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGSERVICE")


def run(dsn: str | None, file: Path) -> None:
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
    script = _read(file)
    found = False
    with connected(dsn) as trainer:
        for statement, plan in explain_script(trainer, script):
            print(f"model {statement.name}\n{plan}\n", flush=True)
            found = True
    if not found:
        raise StatementError(f"{file} has no CREATE MODEL statement to explain")


def submit(dsn: str | None, file: Path, owner: str | None, idempotent: bool, wait: bool) -> None:
    script = _read(file)
    with _database(dsn) as db:
        job = db.submit(script, owner=owner, idempotent=idempotent)
        print(job, flush=True)
        if wait:
            print(db.wait(job).output, end="")


def cancel(dsn: str | None, job: int) -> None:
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
    from joinfit.engine.worker.worker import Settings, Worker

    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    settings = Settings(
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
    with _database(dsn) as db:
        print((json_text if as_json else models_text)(db.models()))


def jobs(dsn: str | None, as_json: bool) -> None:
    with _database(dsn) as db:
        print((json_text if as_json else jobs_text)(db.jobs()))


def report(
    dsn: str | None, model: str, version: int | None, output: Path | None, query: str | None
) -> None:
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
    if query is not None and form != "sql":
        raise OptionError("--query goes with --format sql")
    if output == _STANDARD and form != "sql":
        raise OptionError("a model's archive is not text: name a file after -o")
    with _database(dsn) as db:
        if form == "sql":
            found = db.model(model, version)
            if not hasattr(found, "to_sql"):
                raise OptionError(f"a {found.record.model_type} model cannot be written as SQL")
            _write(f"{found.to_sql(query)};\n", output or _STANDARD)
        else:
            output = output or _file_named(model, ".joinfit")
            db.export_model(model, output, version, whole=whole)
            print(f"wrote {output}")


def import_(dsn: str | None, archive: Path, name: str | None, replace: bool) -> None:
    with _database(dsn) as db:
        model = db.import_model(archive, name, replace=replace)
    print(f"imported {model.name}: {model.record.model_type}, version {model.version}")


def names_a_database(dsn: str | None) -> bool:
    return bool(dsn) or any(map(os.environ.get, _PG_VARIABLES))


@contextmanager
def connected(dsn: str | None) -> Iterator[ModelTrainer]:
    with closing(Session(dsn)) as session, closing(shown_progress()) as progress:
        with session.connection():
            pass  # a server that cannot be reached is no statement's fault
        yield ModelTrainer(session, progress)


def _read(file: Path) -> str:
    try:
        source = sys.stdin.fileno() if file == _STANDARD else file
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
    """A file in the current folder, whatever the model's name holds."""
    return Path(re.sub(r"[^\w.-]|^[.-]", "_", model)[:60] + suffix)


def _write(text: str, output: Path) -> None:
    if output == _STANDARD:
        sys.stdout.buffer.write(text.encode())
        return
    with replacing(output) as file:
        file.write(text.encode())
    print(f"wrote {output}")

"""What the command line's commands do. Results go to standard output, and progress to error."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from joinfit.engine.display import metrics_text, result_text, table
from joinfit.engine.progress import shown_progress
from joinfit.engine.script import explain_script, run_script
from joinfit.engine.training import Trainer
from joinfit.errors import StatementError
from joinfit.migrations import HEAD
from joinfit.sql.lexer import statements
from joinfit.sql.session import Session


def run(dsn: str | None, file: Path) -> None:
    script = _read(file)
    if not any(statements(script)):
        raise StatementError(f"{file} has no statements")
    with connected(dsn) as trainer:
        for statement, result in run_script(trainer, script):
            print(result_text(statement, result), flush=True)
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


def migrate(dsn: str | None, grant: Sequence[str]) -> None:
    with connected(dsn) as trainer:
        earlier = trainer.registry.migrate(grant)
    print(f"the joinfit schema {'was already' if earlier == HEAD else 'is now'} at revision {HEAD}")
    if grant:
        print(f"models can be stored by: {', '.join(grant)}")


def models(dsn: str | None, as_json: bool) -> None:
    with connected(dsn) as trainer:
        listing = trainer.registry.listing()
    if as_json:
        entries = [
            {**model._asdict(), "created_at": model.created_at.isoformat()} for model in listing
        ]
        print(json.dumps(entries, indent=2))
    elif listing:
        rows = [
            (*model[:4], f"{model.created_at:%Y-%m-%d %H:%M}", metrics_text(model.metrics))
            for model in listing
        ]
        print(table(("name", "owner", "version", "type", "trained", "metrics"), rows))
    else:
        print("no models are stored")


@contextmanager
def connected(dsn: str | None) -> Iterator[Trainer]:
    with closing(Session(dsn)) as session, closing(shown_progress()) as progress:
        with session.connection():
            pass  # a server that cannot be reached is no statement's fault
        yield Trainer(session, progress)


def _read(file: Path) -> str:
    try:
        source = sys.stdin.fileno() if str(file) == "-" else file
        with open(source, encoding="utf-8-sig") as stream:
            return stream.read()
    except OSError as error:
        raise StatementError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = 1 + error.object.count(b"\n", 0, error.start)
        raise StatementError(f"{file} is not UTF-8 (line {line}): save it as UTF-8") from None

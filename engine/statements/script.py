"""Run a script's statements in order, on a session's one connection."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from psycopg import Cursor
from psycopg.errors import Diagnostic

from joinfit.engine.fitted.model import Model
from joinfit.engine.registry import check_name
from joinfit.engine.statements.parser import CreateModel, DropModel, Plain, Statement, parse_script
from joinfit.engine.trainer import ModelTrainer, TrainingRequest
from joinfit.errors import ConnectionFailed, Error, ModelExists, QueryError, StatementError
from joinfit.sql.lexer import line_at

# Plain SQL gives a cursor, CREATE MODEL a model, EXPLAIN CREATE MODEL text, and the rest None.
Result = Cursor[Any] | Model | str | None


def run_script(trainer: ModelTrainer, text: str) -> Iterator[tuple[Statement, Result]]:
    """Yield each statement with its result. The first error stops the script."""
    statements = checked_statements(text)
    run: Callable[[Statement], Result] = partial(run_statement, trainer)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from joinfit.engine.statements.ranked_script import once_for_all

        run = once_for_all(statements, run)
    was_in_transaction = trainer.in_transaction
    try:
        for statement in statements:
            yield statement, run(statement)
    except Error as error:
        # The script's own COMMIT will never be reached, so its transaction must not linger.
        if not was_in_transaction and not isinstance(error, ConnectionFailed):
            with trainer.session.bare_connection() as connection:
                connection.rollback()
        raise


def explain_script(trainer: ModelTrainer, text: str) -> Iterator[tuple[CreateModel, str]]:
    """Yield the plan of each model, running only what cannot outlast the session."""
    skipped = 0
    for statement in checked_statements(text):
        if isinstance(statement, CreateModel):
            try:
                yield statement, str(run_statement(trainer, replace(statement, explain=True)))
            except QueryError as error:
                if skipped:
                    error.args = (f"{error}\n(explain did not run the statements that it named)",)
                raise
        elif isinstance(statement, Plain) and (harmless := session_form(statement)):
            if harmless != statement.text:
                trainer.progress.notice(f"line {statement.line}: the temporary table is left empty")
            run_statement(trainer, replace(statement, text=harmless))
        else:
            skipped += 1
            trainer.progress.notice(f"line {statement.line}: not run, as explain changes nothing")


def checked_statements(text: str) -> list[Statement]:
    """Parse a whole script and check its options, so that a mistake at its end wastes no work."""
    if not isinstance(text, str):
        raise StatementError(f"a script is SQL text, not {type(text).__name__}")
    statements = parse_script(text)
    for statement in statements:
        if isinstance(statement, CreateModel):
            with errors_placed_at(statement):
                check_name(statement.name)
                TrainingRequest.check(statement.query, statement.options)
    return statements


def run_statement(trainer: ModelTrainer, statement: Statement) -> Result:
    """Run one statement, and return its result."""
    with errors_placed_at(statement):
        if isinstance(statement, Plain):
            return _run_plain(trainer, statement)
        if isinstance(statement, DropModel):
            if not trainer.registry.drop(statement.name, if_exists=statement.if_exists):
                trainer.progress.notice(f"you own no model {statement.name!r} to drop")
            return None
        request = TrainingRequest.check(statement.query, statement.options)
        if statement.explain:
            return trainer.explain(request)
        try:
            return trainer.train(statement.name, request, overwrite=statement.replace)
        except ModelExists:
            if not statement.if_not_exists:
                raise
            trainer.progress.notice(f"model {statement.name!r} exists, and is kept")
            return None


def _run_plain(trainer: ModelTrainer, statement: Plain) -> Cursor[Any]:
    def forward(notice: Diagnostic) -> None:
        trainer.progress.notice(notice.message_primary or "")

    with trainer.session.bare_connection() as connection:
        connection.add_notice_handler(forward)
        try:
            return trainer.session.execute(statement.text)
        finally:
            connection.remove_notice_handler(forward)


def session_form(statement: Plain) -> str | None:
    """Return a form of the statement that changes only the session, or None if it has none.

    A SET or a temporary view is returned as it is. A CREATE TEMP TABLE ... AS gets WITH NO DATA,
    since its query could have side effects.
    """
    tokens = statement.tokens
    keys = [token.key for token in tokens]
    if keys[0] in ("SET", "RESET"):
        return statement.text
    head = [key for key in keys[:6] if key not in ("OR", "REPLACE", "LOCAL", "GLOBAL")]
    if head[:2] not in (["CREATE", "TEMP"], ["CREATE", "TEMPORARY"]):
        return None
    depths = accumulate({"(": 1, ")": -1}.get(key, 0) for key in keys)
    has_query = ("AS", 0) in zip(keys, depths, strict=True)
    if head[2:3] != ["TABLE"] or not has_query or keys[-3:] == ["WITH", "NO", "DATA"]:
        return statement.text
    last = tokens[-3] if keys[-2:] == ["WITH", "DATA"] else tokens[-1]
    return f"{statement.text[: last.end - tokens[0].start]} WITH NO DATA"


@contextmanager
def errors_placed_at(statement: Statement) -> Iterator[None]:
    """Give any joinfit error that is raised in the block its line in the script."""
    try:
        yield
    except Error as error:
        error.line = statement.line
        if isinstance(statement, Plain) and isinstance(error, QueryError) and error.position:
            error.line += line_at(statement.text, error.position - 1) - 1
        raise

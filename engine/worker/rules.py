"""Decide what a queued job may hold, and which of its statements are safe to run twice."""

from joinfit.engine.statements.parser import CreateModel, Plain, Statement
from joinfit.engine.statements.script import checked_statements, errors_placed_at, session_form
from joinfit.errors import OptionError, StatementError

_REPEATABLE = ("ANALYZE", "ANALYSE", "REFRESH", "SHOW")
_WRITES = {"INSERT", "UPDATE", "DELETE", "MERGE", "EXECUTE"}


def job_statements(script: str) -> list[Statement]:
    """Parse and check a job's script. A job may not name a file on the worker's machine."""
    statements = checked_statements(script)
    if not statements:
        raise StatementError("the job has no statements")
    for statement in statements:
        if isinstance(statement, CreateModel) and statement.options.get("checkpoint") is not None:
            with errors_placed_at(statement):
                raise OptionError(
                    "option checkpoint would name a file of the worker's:"
                    " leave it out, as the worker keeps checkpoints itself"
                )
    return statements


def is_repeatable(statement: Plain) -> bool:
    """Return whether plain SQL is safe to run twice: it changes only the session, or no data."""
    keys = [token.key for token in statement.tokens]
    if session_form(statement):
        return _WRITES.isdisjoint(keys)
    return keys[0] in _REPEATABLE

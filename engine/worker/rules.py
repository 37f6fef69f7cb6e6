"""What a queued job may hold, and which of its statements can be run twice."""

from joinfit.engine.statements.parser import CreateModel, Plain, Statement
from joinfit.engine.statements.script import checked_statements, placed, session_form
from joinfit.errors import OptionError, StatementError

_REPEATABLE = ("ANALYZE", "ANALYSE", "REFRESH", "SHOW")
_WRITES = {"INSERT", "UPDATE", "DELETE", "MERGE", "EXECUTE"}


def job_statements(script: str) -> list[Statement]:
    """The statements of a job. Text can give no option that is code, and may name no file."""
    statements = checked_statements(script)
    if not statements:
        raise StatementError("the job has no statements")
    for statement in statements:
        if isinstance(statement, CreateModel) and statement.options.get("checkpoint") is not None:
            with placed(statement):
                raise OptionError(
                    "option checkpoint would name a file of the worker's:"
                    " leave it out, as the worker keeps checkpoints itself"
                )
    return statements


def is_repeatable(statement: Plain) -> bool:
    """Whether a second run does no harm: it changes only the session, or nothing that is data."""
    keys = [token.key for token in statement.tokens]
    if session_form(statement):
        return _WRITES.isdisjoint(keys)
    return keys[0] in _REPEATABLE

"""Every error that joinfit raises on purpose."""

from typing import Any


class Error(Exception):
    """The base of all joinfit errors. Its message is complete, and fit to show to a user."""

    line: int | None = None  # where it arose, if a script was being run
    model: Any = None  # a trained model that this error kept from being stored

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the error without its model, which holds a connection."""
        return type(self), self.args, vars(self) | {"model": None}


class ConnectionFailed(Error):
    """The server cannot be reached, or the connection to it was lost."""


class QueryError(Error):
    """PostgreSQL refused a statement, or the query is not one that a model can be trained on."""

    def __init__(self, message: str, sqlstate: str | None = None, position: int = 0) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate
        self.position = position  # of the fault in the statement, from 1; 0 if it has no place


class StatementError(Error):
    """A CREATE MODEL, EXPLAIN or DROP MODEL statement is malformed."""


class OptionError(Error):
    """An option is unknown, missing, or has a value that it cannot take."""


class NoSuchMethod(Error, AttributeError):
    """A model was asked for what only models of another type have."""


class DataError(Error):
    """The rows admit no model: there are none, or they hold NaN, infinity or a bad weight."""


class LimitError(Error):
    """The job is past a stated limit. The message gives the way out."""


class QueryTooLarge(QueryError, LimitError):
    """A statement is past one of PostgreSQL's own limits, such as that on columns or nesting."""


class TrainingError(Error):
    """Fitting failed: it diverged, or the problem is too ill-conditioned."""


class RegistryError(Error):
    """A model cannot be stored, found or dropped."""


class ModelExists(RegistryError):
    """The name is taken, and the job did not ask to replace the model."""


class JobError(Error):
    """A queued job failed or was cancelled, or this connection cannot be a worker's."""


class Timeout(Error):
    """The job ran past its `timeout`."""


class MissingDependency(Error):
    """The job needs an optional package. The message names the extra that brings it."""


class ServerError(Error):
    """The embedded PostgreSQL server cannot be started or stopped."""

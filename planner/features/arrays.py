"""Say what is wrong with an array feature whose shape is not that of a list of the usual length.

A bulk read gives the first element of such an array as NaN, which is cheap but loses the cause.
Only once that has raised an error is the server asked which fault it was.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from joinfit.errors import DataError
from joinfit.planner.features.roles import BadArray, Feature
from joinfit.planner.features.values import as_array
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import describe
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.snapshot import Snapshot

# For each cause, its wording and the condition that finds it. The first that applies is given.
_CAUSES = {
    "dimensions": ("of several dimensions", "array_ndims({array}) > 1"),
    "length": ("of another length", "cardinality({array}) <> {length}"),
    "bounds": ("whose subscripts do not start at 1", "array_lower({array}, 1) <> 1"),
}


def bad_shape(feature: Feature, cause: str) -> DataError:
    """Return the error for an array with one of the faults in `_CAUSES`."""
    return DataError(
        f'column "{feature.column}" holds an array {_CAUSES[cause][0]}, which is not a list of'
        f" {feature.length}: filter those rows out, or make the values NULL"
    )


def bad_shapes(feature: Feature) -> list[DataError]:
    """Return the error for each fault that an array's shape can have."""
    return [bad_shape(feature, cause) for cause in _CAUSES]


def shape_message(feature: Feature, array: SqlText) -> str:
    """Return SQL that gives the message for an array of the wrong shape, and otherwise NULL."""
    arms = (
        f"WHEN {condition.format(array=array.sql, length=feature.length)}"
        f" THEN {literal(str(bad_shape(feature, cause)))}"
        for cause, (_, condition) in _CAUSES.items()
    )
    return f"CASE {' '.join(arms)} END"


@contextmanager
def shapes_named(
    query: str, read: Callable[[Callable[[Snapshot], str | None]], str | None]
) -> Iterator[None]:
    """Turn a `BadArray` error into one that names the array's fault, if its shape is wrong.

    `read` runs a function in a new snapshot. The one that met the error cannot serve, because
    cancelling its statement has aborted its transaction.
    """
    try:
        yield
    except BadArray as error:
        message = read(partial(_first_bad_shape, query, error.feature))
        raise DataError(message) if message else error from None


def _first_bad_shape(query: str, feature: Feature, snapshot: Snapshot) -> str | None:
    column = next(c for c in describe(snapshot, query, check=False) if c.name == feature.column)
    message = shape_message(feature, as_array(SqlText.of(identifier(column.name)), column))
    found = snapshot.rows(
        f"SELECT message FROM (SELECT {message} AS message FROM (\n{query}\n) q OFFSET 0) q"
        " WHERE message IS NOT NULL LIMIT 1"
    )
    return found[0][0] if found else None

"""Say which fault an array feature has: its shape, its length, or a NaN or infinity in it."""

from collections.abc import Iterator
from contextlib import contextmanager

from joinfit.errors import DataError
from joinfit.planner.features.roles import BadArray, Feature
from joinfit.planner.features.values import as_array
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import describe
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.snapshot import Snapshot

# Each cause, with the condition that finds it. The first that applies is given.
_CAUSES = {
    "dimensions": ("of several dimensions", "array_ndims({array}) > 1"),
    "length": ("of another length", "cardinality({array}) <> {length}"),
    "bounds": ("whose subscripts do not start at 1", "array_lower({array}, 1) <> 1"),
}


def bad_shape(feature: Feature, cause: str) -> DataError:
    return DataError(
        f'column "{feature.column}" holds an array {_CAUSES[cause][0]}, which is not a list of'
        f" {feature.length}: filter those rows out, or make the values NULL"
    )


def bad_shapes(feature: Feature) -> list[DataError]:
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
def shapes_named(query: str, snapshot: Snapshot) -> Iterator[None]:
    """Bulk reads take an array of the wrong shape for a NaN. On that error, ask which it was."""
    try:
        yield
    except BadArray as error:
        name = error.feature.column
        column = next(each for each in describe(snapshot, query, False) if each.name == name)
        message = shape_message(error.feature, as_array(SqlText.of(identifier(name)), column))
        found = snapshot.rows(
            f"SELECT message FROM (SELECT {message} AS message FROM (\n{query}\n) q OFFSET 0) q"
            " WHERE message IS NOT NULL LIMIT 1"
        )
        raise DataError(found[0][0]) if found else error from None

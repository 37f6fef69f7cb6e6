"""Rewrite expressions into equivalents that postgres_fdw is willing to send to a shard.

postgres_fdw sends no COALESCE, NULLIF or IS TRUE, no cast through text, nothing that is not
immutable, and no call whose collation is not that of a foreign column.
"""

from collections.abc import Mapping

from joinfit.planner.features.values import in_utc
from joinfit.planner.parse.conditions import as_comparison
from joinfit.planner.parse.expressions import Call, as_cast, as_string
from joinfit.planner.parse.rewriting import replace_calls, replace_nested
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import Column

# An empty text with no collation, made by concatenating two texts whose collations clash. A
# constant that is concatenated to it has none either, so postgres_fdw has nothing to object to.
# A query that uses NO_COLLATION must have NO_COLLATION_SOURCE in its FROM.
NO_COLLATION = SqlText.of('("no collation".a || "no collation".b)')
NO_COLLATION_SOURCE = (
    """(SELECT text '' COLLATE "C", text '' COLLATE "POSIX") "no collation" (a, b)"""
)

_TIME_FUNCTIONS = ("date_part", "date_trunc", "extract")


def sendable(text: SqlText, columns: Mapping[str, Column]) -> SqlText:
    """Return an expression with the same value, which postgres_fdw is likelier to send.

    For example, `coalesce(x, 0)` becomes `CASE WHEN x IS NULL THEN 0 ELSE x END`.
    """
    cast = as_cast(text)
    if cast and cast.type_name == "text" and _column_type(cast.operand, columns) == "uuid":
        return SqlText.of("textin(uuid_out(", cast.operand, "))")
    test = as_comparison(text)
    if test and test.operator in ("IS", "IS NOT") and test.right.sql.upper() == "TRUE":
        arms = "THEN true ELSE false" if test.operator == "IS" else "THEN false ELSE true"
        if test.left.wrapped() == test.left:
            return SqlText.of("CASE WHEN", sendable(test.left, columns), arms, "END")
    text = replace_nested(text, lambda inside: sendable(inside, columns))
    return replace_calls(text, lambda call: _equivalent_call(call, columns))


def _equivalent_call(call: Call, columns: Mapping[str, Column]) -> SqlText | None:
    if call.schema or call.name not in ("coalesce", "nullif", *_TIME_FUNCTIONS):
        return None
    arguments = [argument.wrapped() for argument in call.arguments]
    if call.name == "coalesce":
        result = arguments.pop()
        for value in reversed(arguments):
            result = SqlText.of("CASE WHEN", value, "IS NULL THEN", result, "ELSE", value, "END")
        return result
    if len(arguments) != 2:
        return None
    first, second = arguments
    if call.name == "nullif":
        return _nullif_as_case(first, second)
    return _time_function(call.name, first, second, columns)


def _nullif_as_case(value: SqlText, constant: SqlText) -> SqlText | None:
    # Beside any other kind of constant, NULLIF might give its first argument a wider type.
    keeps_type = constant.sql.isdecimal() or as_string(constant) is not None
    if not (keeps_type and value.aliases):
        return None
    return SqlText.of("CASE WHEN", value, "=", constant, "THEN NULL ELSE", value, "END")


def _time_function(
    name: str, field: SqlText, time: SqlText, columns: Mapping[str, Column]
) -> SqlText | None:
    """Write the immutable form of a call such as `date_part('hour', t)`, with no collation."""
    field_name, time_type = as_string(field), _column_type(time, columns)
    if field_name is None:
        return None
    if time_type == "timestamptz" and field_name == "epoch":
        time = in_utc(time)
    elif time_type == "date" and name == "date_part":
        time = SqlText.of(time, "::timestamp")
    return SqlText.of(f"pg_catalog.{name}(", NO_COLLATION, "||", field, ",", time, ")")


def _column_type(text: SqlText, columns: Mapping[str, Column]) -> str | None:
    column = columns.get(text.column[1]) if text.column else None
    return column.type_name if column else None

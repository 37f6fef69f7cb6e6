"""Write the SQL that turns a value of any type into a number, or into a level (a category's value).

Only int4, int8, float8 and text are sent to the client. So a timestamp becomes the number
`date_part('epoch', t)`, and a numeric becomes the level `trim_scale(n)::text`.
"""

from dataclasses import dataclass

from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import Column
from joinfit.sql.packing import Carrier

INTEGERS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
NUMBERS = (*INTEGERS, *FLOATS, "numeric")
TIMES = ("date", "timestamp", "timestamptz", "time", "timetz", "interval")
TEXTS = ("text", "varchar", "bpchar")
_SHORT_ARRAY = 32  # An array of at most this many elements is simply subscripted each time.


@dataclass(frozen=True)
class Value:
    """An expression of one of the types that are sent to the client, which is its `carrier`."""

    text: SqlText
    carrier: Carrier


@dataclass(frozen=True)
class Element(Value):
    """An element of an array that is long enough to be worth fetching only once for each row."""

    array: SqlText
    place: int  # counted from 1
    length: int


def is_number(column: Column) -> bool:
    """Say whether a column is a number by default. Times and durations count, in seconds."""
    return column.type_name in (*NUMBERS, *TIMES, "money")


def kind_of(column: Column) -> str:
    """Name the kind of a column's type. Types of one kind give comparable features."""
    name = column.type_name
    if name in ("vector", "halfvec") or (column.category == "A" and name[1:] in NUMBERS):
        return "array"
    if name in TIMES:
        return "instant" if name in ("date", "timestamp", "timestamptz") else "duration"
    if is_number(column):
        return "number"
    return "boolean" if name == "bool" else "text"


def is_category(column: Column) -> bool:
    """Say whether a column is a category by default, as strings, booleans and enums are."""
    return column.category in ("S", "B", "E") or column.type_name in ("uuid", "char")


def as_number(text: SqlText, column: Column) -> Value:
    """Convert an expression, whose type is that of `column`, to a number."""
    name = column.type_name
    if name in ("int2", "int4", "bool"):
        return Value(cast(text, column, "int4"), "int4")
    if name in TIMES:
        return Value(SqlText.of("date_part('epoch',", text, ")"), "float8")
    if name == "money":
        return Value(SqlText.of(text.wrapped(), "::numeric::float8"), "float8")
    return Value(cast(text, column, "float8"), "float8")


def as_array(text: SqlText, column: Column) -> SqlText:
    """Return an array as it is, or a pgvector value as an array."""
    if column.category == "A":
        return text.wrapped()
    return SqlText.of("(", text.wrapped(), "::real[])")


def as_element(text: SqlText, column: Column, place: int, length: int) -> Value:
    """Convert one element of an array or vector, which should have this length, to a number."""
    array = as_array(text, column)
    value = element_of(array, place, length)
    if length <= _SHORT_ARRAY:
        return Value(value, "float8")
    return Element(value, "float8", array, place, length)


def element_of(array: SqlText, place: int, length: int) -> SqlText:
    """Write an element as a float8. The first is NaN in an array of the wrong shape."""
    value = SqlText.of("(", array, f")[{place}]::float8")
    if place > 1:
        return value
    ends = SqlText.of("array_lower(", array, ", 1) = 1 AND array_upper(", array, f", 1) = {length}")
    fits = SqlText.of(array, "IS NULL OR array_ndims(", array, ") = 1 AND", ends)
    return SqlText.of("CASE WHEN", fits, "THEN", value, "ELSE 'NaN' END")


def as_level(text: SqlText, column: Column) -> Value:
    """Convert an expression to a level, in a form that no setting of the session changes."""
    name = column.type_name
    if name in ("int2", "int4", "bool"):
        return Value(cast(text, column, "int4"), "int4")
    if name == "int8":
        return Value(text, "int8")
    if name == "numeric":
        text = SqlText.of("trim_scale(", text, ")")
    elif name in FLOATS:
        text = SqlText.of(text.wrapped(), f"+ 0::{name}")  # so that -0 is 0
    elif name == "timestamptz":
        text = SqlText.of("to_json(", text.wrapped(), "AT TIME ZONE 'UTC') #>> '{}' || 'Z'")
    elif name in ("date", "timestamp"):
        text = SqlText.of("to_json(", text, ") #>> '{}'")
    elif name == "interval":
        text = SqlText.of("trim_scale(extract(epoch FROM", text, "))")
    elif name == "bytea":
        text = SqlText.of("chr(92) || 'x' || encode(", text, ", 'hex')")
    return Value(cast(text, column, "text"), "text")


def cast(text: SqlText, column: Column, type_name: str) -> SqlText:
    """Cast an expression to a type, unless `column` says that it has that type already."""
    return text if column.type_name == type_name else SqlText.of(text.wrapped(), f"::{type_name}")


def in_utc(instant: SqlText) -> SqlText:
    """Convert a timestamptz to a timestamp in UTC, in a spelling that postgres_fdw sends."""
    return SqlText.of("timezone(INTERVAL '0',", instant, ")")

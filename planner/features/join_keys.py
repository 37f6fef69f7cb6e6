"""Write the two sides of an equality in a form that the client can compare.

The client joins on bytes. So each side is put in a form whose bytes are equal exactly when
PostgreSQL finds the values equal. For `a.amount = b.amount` on numerics, where 1.0 equals 1.00,
that form is `trim_scale(amount)::text`. Types with no such form are left for PostgreSQL to join.
"""

from dataclasses import dataclass

from joinfit.planner.features.types import Types
from joinfit.planner.features.values import INTEGERS, TEXTS, Value, as_level, cast
from joinfit.planner.parse.expressions import as_cast
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import Column


@dataclass(frozen=True)
class JoinKey(Value):
    """One side of an equality, in a form whose bytes are equal just when PostgreSQL says so."""

    domain: str  # the type that both sides are compared in, such as "integer"
    original: SqlText | None  # the expression as written; None if its values may share a form


def join_keys(left: SqlText, right: SqlText, types: Types) -> tuple[JoinKey, JoinKey] | None:
    """Return both sides of `left = right`, or None if only PostgreSQL can tell which are equal."""
    domain = _domain(types[left], types[right])
    if domain is None or types.has_loose_collation(left) or types.has_loose_collation(right):
        return None
    if domain == "text":
        if keys := _integer_keys(left, right, types):
            return keys
        if keys := _integer_keys(right, left, types):
            return keys[1], keys[0]
    return _key(left, types[left], domain), _key(right, types[right], domain)


def _integer_keys(printed: SqlText, other: SqlText, types: Types) -> tuple[JoinKey, JoinKey] | None:
    """Compare `id::text = vertex` as integers, so that the larger table sends no text."""
    printing = as_cast(printed)
    if printing is None or printing.type_name != "text":
        return None
    integer = printing.operand
    if not (integer.column and other.column) or types.pages(integer) <= types.pages(other):
        return None
    if types[other].type_name == "bpchar" or types[integer].type_name not in INTEGERS:
        return None
    # Only a text that some integer prints as has a match.
    fits = SqlText.of("CASE WHEN", other, f"::numeric BETWEEN {-(2**63)} AND {2**63 - 1}")
    shaped = SqlText.of("CASE WHEN", other, "COLLATE \"C\" ~ '^(0|-?[1-9][0-9]{0,18})$' THEN")
    parsed = SqlText.of(shaped, fits, "THEN", other, "::int8 END END")
    return _key(integer, types[integer], "integer"), JoinKey(parsed, "int8", "integer", None)


def _domain(a: Column, b: Column) -> str | None:
    """Name the type in which PostgreSQL compares the two, if `_key` has a form for it."""
    names = {a.type_name, b.type_name}
    if names <= set(INTEGERS):
        return "integer"
    if names <= {*INTEGERS, "numeric"}:
        return "numeric"
    if names <= set(TEXTS):
        return "bpchar" if "bpchar" in names and "text" not in names else "text"
    if names == {"date", "timestamp"}:
        return "timestamp"
    simple = ("bool", "date", "timestamp", "timestamptz", "time", "uuid")
    if a.type_oid == b.type_oid and (a.type_name in simple or a.category == "E"):
        return a.type_name if a.type_name in simple else f"enum {a.type_oid}"
    return None


def _key(text: SqlText, column: Column, domain: str) -> JoinKey:
    if domain in ("integer", "bool"):
        level = as_level(text, column)
        return JoinKey(level.text, level.carrier, domain, text)
    if domain == "date":
        date = text.wrapped()
        finite = SqlText.of("CASE WHEN isfinite(", date, ") THEN", date, "- DATE '2000-01-01'")
        infinite = SqlText.of("ELSE date_cmp(", date, ", DATE '2000-01-01') * 2147483647 END")
        return JoinKey(SqlText.of(finite, infinite), "int4", domain, text)
    if domain in ("timestamp", "timestamptz", "time"):
        form = SqlText.of(f"encode({domain}_send(", cast(text, column, domain), "), 'hex')")
        return JoinKey(form, "text", domain, text)
    if domain == "numeric":
        form = SqlText.of("trim_scale(", cast(text, column, "numeric"), ")::text")
        return JoinKey(form, "text", domain, text)
    if domain == "bpchar" and column.type_name != "bpchar":
        return JoinKey(SqlText.of(text.wrapped(), "::bpchar::text"), "text", domain, None)
    return JoinKey(cast(text, column, "text"), "text", domain, text)

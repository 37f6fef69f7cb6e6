"""Write SQL that hashes some values, for splitting rows by a key.

A hash depends only on the seed and the values, so a row is in the same fold in every run. The hash
functions need no collation and no setting, so that postgres_fdw sends them to a shard.
"""

from collections.abc import Sequence

from joinfit.planner.features.types import Types
from joinfit.planner.features.values import INTEGERS, as_level, as_number, cast, in_utc, is_number
from joinfit.planner.parse.text import SqlText

# Seeding each hash with the last is cheapest, but cannot nest as deep as a wide table has columns.
_MAX_CHAINED = 16
_NULL_INTEGER = "-7046029254386353131"  # any value that data is unlikely to hold
_MANY_VALUED = ("float4", "float8", "numeric", "timestamp", "timestamptz", "uuid")


def hashed(texts: Sequence[SqlText], types: Types, seed: int) -> SqlText:
    """Write an int8 hash of some expressions, which is never NULL."""
    state = SqlText.of(f"hashint8extended({seed}, 1)")
    for number, text in enumerate(_without_foreign_arrays(texts, types)):
        function, value, for_null = _hashable(text, types)
        call = SqlText.of(f"{function}(coalesce(", value, f", {for_null}),")
        if len(texts) <= _MAX_CHAINED:
            state = SqlText.of(call, state, ")")
        else:
            state = SqlText.of(state, "#", call, f"hashint8extended({seed}, {number}))")
    return state


def _without_foreign_arrays(texts: Sequence[SqlText], types: Types) -> Sequence[SqlText]:
    """Leave out arrays, which a shard cannot hash, if another value tells the rows apart."""
    if not any(types[text].type_name in _MANY_VALUED for text in texts):
        return texts
    return [t for t in texts if not (types.is_foreign(t) and types[t].category == "A")]


def _hashable(text: SqlText, types: Types) -> tuple[str, SqlText, str]:
    """Return a hash function, the value in that function's type, and what stands for NULL."""
    column = types[text]
    name = column.type_name
    if name in (*INTEGERS, "bool"):
        value = cast(text, column, "int4") if name == "bool" else text
        return "hashint8extended", value, _NULL_INTEGER
    if name in ("date", "timestamp", "timestamptz"):
        value = in_utc(text) if name == "timestamptz" else cast(text, column, "timestamp")
        return "timestamp_hash_extended", value, "'-infinity'"
    if name == "uuid":
        return "uuid_hash_extended", text, f"'{'0' * 32}'"
    if is_number(column):
        return "hashfloat8extended", as_number(text, column).text, "'NaN'"
    level = as_level(text, column).text
    if not types.is_plain_text(text):
        level = SqlText.of(level.wrapped(), '::text COLLATE "C"')
    return "hashtextextended", level, "chr(1)"

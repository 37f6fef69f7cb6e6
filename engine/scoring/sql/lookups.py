"""Map a category's value to a number, in one SQL expression.

An expression, unlike a join, keeps the rows in their order. It is a CASE for a few levels, an array
subscript for integers that lie close together, and otherwise a look-up in a jsonb object, which
PostgreSQL does by binary search.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.scoring.sql.expressions import array, constant, element_type
from joinfit.engine.texts import Texts
from joinfit.sql.arrays import number_array
from joinfit.sql.packing import NULL_TEXT, Carrier
from joinfit.sql.quoting import literal
from joinfit.sql.statement import BinaryValue

_MAX_CASE_LEVELS = 8
# More levels than these are slow to write and to parse, so they go as parameters if they can.
_MAX_LITERAL_LEVELS = 20_000
_MAX_SUBSCRIPT = 2**30
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_NEEDS_ESCAPE = re.compile(rb'[\x01-\x1f"\\%]')  # in JSON, or in a format string


def look_up(
    value: str,
    carrier: Carrier,
    levels: Texts,
    results: NDArray[Any],
    unseen: float,
    parameters: list[BinaryValue] | None = None,
) -> str:
    """Return SQL that gives `results[i]` where `value` is `levels[i]`, and otherwise `unseen`.

    `carrier` is the SQL type of `value`. If the statement can have `parameters`, large tables are
    appended to them.
    """
    default = constant(results.dtype.type(unseen))
    is_null = levels.packed[levels.starts[:-1]] == NULL_TEXT[0]
    if carrier == "text":
        can_match = ~is_null
    else:
        can_match = np.array([bool(_INTEGER.fullmatch(level or "")) for level in levels], bool)
    keys = levels if can_match.all() else levels.take(np.flatnonzero(can_match))

    if not keys:
        found = default
    elif len(keys) <= _MAX_CASE_LEVELS:
        found = _by_case(value, carrier, keys, results[can_match], default)
    else:
        if len(keys) <= _MAX_LITERAL_LEVELS:
            parameters = None
        search = None
        if carrier != "text":
            search = _by_subscript(value, carrier, keys, results[can_match], unseen, parameters)
        search = search or _by_jsonb(value, keys, results[can_match], parameters)
        found = f"coalesce({search}, {default})"
    if not is_null.any():
        return found
    return f"CASE WHEN {value} IS NULL THEN {constant(results[is_null.argmax()])} ELSE {found} END"


def _by_case(value: str, carrier: Carrier, keys: Texts, results: NDArray[Any], default: str) -> str:
    written: Iterable[str] = map(str, keys)
    if carrier == "text":
        value, written = f'{value} COLLATE "C"', map(literal, written)
    pairs = zip(written, results, strict=True)
    arms = " ".join(f"WHEN {key} THEN {constant(result)}" for key, result in pairs)
    return f"CASE {value} {arms} ELSE {default} END"


def _by_subscript(
    value: str,
    carrier: Carrier,
    keys: Texts,
    results: NDArray[Any],
    unseen: float,
    parameters: list[BinaryValue] | None,
) -> str | None:
    """Return a look-up in an array, or None if the integer keys lie too far apart for one."""
    integers = [int(str(key)) for key in keys]
    low, high = min(integers), max(integers)
    if high - low >= 4 * len(keys) + 1000 or max(-low, high) >= _MAX_SUBSCRIPT:
        return None
    dense = np.full(high - low + 1, unseen, results.dtype)
    dense[np.array(integers) - low] = results
    if carrier == "int8":  # a subscript is an int4, so a larger value would be an error
        value = f"CASE WHEN {value} BETWEEN {low} AND {high} THEN {value} END"
    return f"{_array_value(dense, low, parameters)}[{value}]"


def _by_jsonb(
    value: str, keys: Texts, results: NDArray[Any], parameters: list[BinaryValue] | None
) -> str:
    """Return a look-up in a jsonb object.

    The object holds integer results themselves. For floats it holds a subscript into an array.
    """
    # A jsonb keeps the shortest keys first, and is quicker to parse if they come in that order.
    order = np.diff(keys.starts).clip(max=255).astype(np.uint8).argsort(kind="stable")
    results = results[order]
    holds_results = results.dtype.kind == "i"
    numbers = results.tolist() if holds_results else range(1, len(order) + 1)
    text = _json_object(keys.take(order), numbers)
    if parameters is None:
        document = f"{literal(text.decode())}::jsonb"
    else:
        encoded = BinaryValue(b"\x01" + text)  # jsonb's format version, and then the text
        document = _add_parameter(parameters, encoded, "jsonb")
    entry = f"({document} -> {value}::text)::int4"
    return entry if holds_results else f"{_array_value(results, 1, parameters)}[{entry}]"


def _json_object(keys: Texts, numbers: Iterable[int]) -> bytes:
    """Write the JSON from the keys' packed bytes, without making a Python string for each key."""
    escaped = _NEEDS_ESCAPE.sub(lambda found: b"\\u%04x" % ord(found[0]), keys.packed.tobytes())
    members = escaped.replace(b"\0", b'":%d,"') % (*numbers,)
    return b'{"%s}' % members.removesuffix(b',"')


def _array_value(values: NDArray[Any], low: int, parameters: list[BinaryValue] | None) -> str:
    if parameters is None:
        return array(values, low)
    kind = element_type(values)
    return _add_parameter(parameters, number_array(values, kind, [low]), f"{kind}[]")


def _add_parameter(parameters: list[BinaryValue], value: BinaryValue, kind: str) -> str:
    parameters.append(value)
    return f"(${len(parameters)}::{kind})"

"""Constants, sums and look-ups in SQL, that stay quick and shallow however large they are."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.scoring.predictor import Level
from joinfit.engine.texts import Texts
from joinfit.sql.arrays import number_array
from joinfit.sql.packing import NULL_TEXT, Carrier
from joinfit.sql.quoting import literal
from joinfit.sql.statement import Binary

_FEW_LEVELS = 8  # are tried in turn
_MANY_LEVELS = 20_000  # are slow to write out and to parse
_LONGEST_CHAIN = 64  # of additions: PostgreSQL's stack grows with an expression's depth
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_SPECIAL = re.compile(rb'[\x01-\x1f"\\%]')  # in JSON, or in a format
_TINY = 1e-200


def constant(value: float | int) -> str:
    if isinstance(value, int | np.integer):
        return str(value)
    return f"{float(value)!r}::float8" if math.isfinite(value) else f"'{float(value)}'::float8"


def array(values: NDArray[Any], low: int = 1) -> str:
    """Of one dimension or two, whose subscripts start at `low`."""
    bounds = "".join(f"[{low}:{low + size - 1}]" for size in values.shape) + "="
    kind, cells = _type_of(values), list(map(repr, values.ravel().tolist()))
    if values.ndim == 2 and cells:
        cells = ["{" + "},{".join(map(",".join, zip(*[iter(cells)] * values.shape[1]))) + "}"]  # noqa: B905
    return f"('{bounds if cells and low != 1 else ''}{{{','.join(cells)}}}'::{kind}[])"


def flushed(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """PostgreSQL raises an error where a product underflows, so a weight so small counts as 0."""
    return np.where(abs(weights) < _TINY, 0, weights)


def total(terms: Sequence[str]) -> str:
    while len(terms) > _LONGEST_CHAIN:
        starts = range(0, len(terms), _LONGEST_CHAIN)
        terms = [f"({total(terms[start : start + _LONGEST_CHAIN])})" for start in starts]
    return "\n  + ".join(terms) or "0::float8"


def look_up(
    value: str,
    carrier: Carrier,
    levels: Sequence[Level],
    results: NDArray[Any],
    unseen: float,
    parameters: list[Binary] | None = None,
) -> str:
    """The result at the place of `value` among `levels`. Unlike a join, it keeps the order.

    Large tables are added to `parameters`, if the statement can have any.
    """
    missing, levels = constant(results.dtype.type(unseen)), Texts.of(levels)
    nulls = levels.packed[levels.starts[:-1]] == NULL_TEXT[0]
    usable = ~nulls
    if carrier != "text":
        usable = np.array([bool(_INTEGER.fullmatch(level or "")) for level in levels], bool)
    known, own = levels if usable.all() else levels.take(np.flatnonzero(usable)), results[usable]
    if not known:
        found = missing
    elif len(known) <= _FEW_LEVELS:
        write = literal if carrier == "text" else str
        pairs = zip(map(str, known), own, strict=True)
        arms = (f"WHEN {write(level)} THEN {constant(result)}" for level, result in pairs)
        bytewise = ' COLLATE "C"' * (carrier == "text")
        found = f"CASE {value}{bytewise} {' '.join(arms)} ELSE {missing} END"
    else:
        sent = parameters if len(known) > _MANY_LEVELS else None
        found = f"coalesce({_search(value, carrier, known, own, unseen, sent)}, {missing})"
    if not nulls.any():
        return found
    return f"CASE WHEN {value} IS NULL THEN {constant(results[nulls.argmax()])} ELSE {found} END"


def _search(
    value: str,
    carrier: Carrier,
    levels: Texts,
    results: NDArray[Any],
    unseen: float,
    parameters: list[Binary] | None,
) -> str:
    """By subscript for integers that lie close, and otherwise by a jsonb's binary search."""

    def table(values: NDArray[Any], low: int) -> str:
        if parameters is None:
            return array(values, low)
        kind = _type_of(values)
        return _parameter(parameters, number_array(values, kind, [low]), f"{kind}[]")

    if carrier != "text":
        integers = [int(str(level)) for level in levels]
        low, high = min(integers), max(integers)
        if high - low < 4 * len(levels) + 1000 and max(-low, high) < 2**30:
            spread = np.full(high - low + 1, unseen, results.dtype)
            spread[np.array(integers) - low] = results
            if carrier == "int8":
                value = f"CASE WHEN {value} BETWEEN {low} AND {high} THEN {value} END"
            return f"{table(spread, low)}[{value}]"
    # A jsonb keeps the shortest keys first, and is quicker to read if they come so.
    order = np.diff(levels.starts).clip(max=255).astype(np.uint8).argsort(kind="stable")
    direct, results = results.dtype.kind == "i", results[order]
    text = _object(levels.take(order), results.tolist() if direct else range(1, len(order) + 1))
    if parameters is None:
        document = f"{literal(text.decode())}::jsonb"
    else:
        document = _parameter(parameters, Binary(b"\x01" + text), "jsonb")
    entry = f"({document} -> {value}::text)::int4"
    return entry if direct else f"{table(results, 1)}[{entry}]"


def _object(keys: Texts, numbers: Iterable[int]) -> bytes:
    """As JSON, with no string made for any key."""
    escaped = _SPECIAL.sub(lambda found: b"\\u%04x" % ord(found[0]), keys.packed.tobytes())
    return b'{"%s}' % (escaped.replace(b"\0", b'":%d,"') % (*numbers,))[:-2]


def _parameter(parameters: list[Binary], value: Binary, kind: str) -> str:
    parameters.append(value)
    return f"(${len(parameters)}::{kind})"


def _type_of(values: NDArray[Any]) -> str:
    return "float8" if values.dtype.kind == "f" else "int8" if values.itemsize == 8 else "int4"

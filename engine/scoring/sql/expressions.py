"""Constants, sums and look-ups in SQL, that stay quick and shallow however large they are."""

import json
import math
import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.scoring.predictor import Level
from joinfit.sql.packing import Carrier
from joinfit.sql.quoting import literal

_FEW_LEVELS = 8  # are tried in turn
_LONGEST_CHAIN = 64  # of additions: PostgreSQL's stack grows with an expression's depth
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_TINY = 1e-200


def constant(value: float | int) -> str:
    if isinstance(value, int | np.integer):
        return str(value)
    return f"{float(value)!r}::float8" if math.isfinite(value) else f"'{float(value)}'::float8"


def array(values: NDArray[Any], low: int = 1) -> str:
    """Of one dimension or two, whose subscripts start at `low`."""
    bounds = "".join(f"[{low}:{low + size - 1}]" for size in values.shape) + "="
    kind = "float8" if values.dtype.kind == "f" else "int8" if values.itemsize == 8 else "int4"
    cells = list(map(repr, values.ravel().tolist()))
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
    value: str, carrier: Carrier, levels: Sequence[Level], results: NDArray[Any], unseen: float
) -> str:
    """The result at the place of `value` among `levels`. Unlike a join, it keeps the order."""
    missing = constant(results.dtype.type(unseen))
    known = [level for level in levels if level is not None]
    own = results if len(known) == len(levels) else results[[each is not None for each in levels]]
    if carrier != "text":
        integral = [bool(_INTEGER.fullmatch(level)) for level in known]
        known, own = list(compress(known, integral)), own[np.array(integral, bool)]
    if not known:
        found = missing
    elif len(known) <= _FEW_LEVELS:
        write = literal if carrier == "text" else str
        pairs = zip(known, own, strict=True)
        arms = (f"WHEN {write(level)} THEN {constant(result)}" for level, result in pairs)
        bytewise = ' COLLATE "C"' * (carrier == "text")
        found = f"CASE {value}{bytewise} {' '.join(arms)} ELSE {missing} END"
    else:
        found = f"coalesce({_search(value, carrier, known, own, unseen)}, {missing})"
    if None not in levels:
        return found
    return (
        f"CASE WHEN {value} IS NULL THEN {constant(results[levels.index(None)])} ELSE {found} END"
    )


def _search(
    value: str, carrier: Carrier, levels: list[str], results: NDArray[Any], unseen: float
) -> str:
    """By subscript for integers that lie close, and otherwise by a jsonb's binary search."""
    if carrier != "text":
        integers = list(map(int, levels))
        low, high = min(integers), max(integers)
        if high - low < 4 * len(levels) + 1000 and max(-low, high) < 2**30:
            table = np.full(high - low + 1, unseen, results.dtype)
            table[np.array(integers) - low] = results
            if carrier == "int8":
                value = f"CASE WHEN {value} BETWEEN {low} AND {high} THEN {value} END"
            return f"{array(table, low)}[{value}]"
    direct = results.dtype.kind == "i"
    # As json.dumps would write a dict of them, which is slow to build.
    numbers = results.tolist() if direct else range(1, len(levels) + 1)
    entries = map("{}:{}".format, map(json.encoder.encode_basestring, levels), numbers)
    document = "{" + ",".join(entries) + "}"
    entry = f"({literal(document)}::jsonb -> {value}::text)::int4"
    return entry if direct else f"{array(results)}[{entry}]"

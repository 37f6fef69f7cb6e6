"""Write constants and sums in SQL, so that they keep every digit and may be of any size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats

_MAX_CHAIN = 64  # of additions: PostgreSQL's stack grows with an expression's depth
_TINY = 1e-200


def constant(value: float | int) -> str:
    """Return an integer literal, or a float8."""
    if isinstance(value, int | np.integer):
        return str(value)
    return f"{float(value)!r}::float8" if math.isfinite(value) else f"'{float(value)}'::float8"


def array(values: NDArray[Any], low: int = 1) -> str:
    """Return an array literal of one or two dimensions, whose subscripts start at `low`."""
    elements, bounds = list(map(repr, values.ravel().tolist())), ""
    if elements and low != 1:
        bounds = "".join(f"[{low}:{low + size - 1}]" for size in values.shape) + "="
    if elements and values.ndim == 2:
        # Zipping one iterator with itself groups the elements into rows, and is quick.
        rows = zip(*[iter(elements)] * values.shape[1], strict=True)
        elements = ["{" + "},{".join(map(",".join, rows)) + "}"]
    return f"('{bounds}{{{','.join(elements)}}}'::{element_type(values)}[])"


def element_type(values: NDArray[Any]) -> str:
    """Return the SQL type of an array's elements."""
    if values.dtype.kind == "f":
        return "float8"
    return "int8" if values.itemsize == 8 else "int4"


def total(terms: Sequence[str]) -> str:
    """Return the sum of these expressions, in brackets if need be to keep it shallow."""
    while len(terms) > _MAX_CHAIN:
        starts = range(0, len(terms), _MAX_CHAIN)
        terms = [f"({total(terms[start : start + _MAX_CHAIN])})" for start in starts]
    return "\n  + ".join(terms) or "0::float8"


def flush_to_zero(weights: Floats) -> Floats:
    """Replace tiny weights by 0, because PostgreSQL raises an error when a product underflows."""
    return np.where(abs(weights) < _TINY, 0, weights)

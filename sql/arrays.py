"""NumPy arrays, and JSON, as binary parameters."""

import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg.postgres import types

from joinfit.sql.statement import Binary

_DTYPES = {"int4": ">i4", "int8": ">i8", "float4": ">f4", "float8": ">f8"}


def number_array(values: NDArray[Any], element: str, lows: Sequence[int] | None = None) -> Binary:
    """An array of any shape, whose subscripts start at `lows`, or at 0."""
    cells = np.empty(values.size, [("length", ">i4"), ("value", _DTYPES[element])])
    cells["length"] = cells.dtype["value"].itemsize
    cells["value"] = values.ravel()
    return Binary(_header(element, values.shape, lows or [0] * values.ndim) + cells.data.cast("B"))


def text_array(texts: Sequence[bytes]) -> Binary:
    cells = b"".join([len(text).to_bytes(4) + text for text in texts])
    return Binary(_header("text", [len(texts)], [0]) + cells)


def json_value(value: object) -> Binary:
    """As jsonb, whose binary form is a version and then the text."""
    return Binary(b"\x01" + json.dumps(value, ensure_ascii=False).encode())


def _header(element: str, shape: Sequence[int], lows: Sequence[int]) -> bytes:
    bounds = [bound for pair in zip(shape, lows, strict=True) for bound in pair]
    return struct.pack(f">{3 + len(bounds)}i", len(shape), 0, types[element].oid, *bounds)

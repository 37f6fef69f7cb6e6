"""Encode NumPy arrays, texts and JSON as statement parameters in PostgreSQL's binary format."""

import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg.postgres import types

from joinfit.sql.statement import BinaryValue

_DTYPES = {"int4": ">i4", "int8": ">i8", "float4": ">f4", "float8": ">f8"}


def number_array(
    values: NDArray[Any], element_type: str, lower_bounds: Sequence[int] | None = None
) -> BinaryValue:
    """Encode an array of any shape, with elements of a type such as "int4" or "float8".

    The subscripts of each dimension start at `lower_bounds`, or else at 0.
    """
    elements = np.empty(values.size, [("length", ">i4"), ("value", _DTYPES[element_type])])
    elements["length"] = elements.dtype["value"].itemsize
    elements["value"] = values.ravel()
    header = _header(element_type, values.shape, lower_bounds or [0] * values.ndim)
    return BinaryValue(header + elements.data.cast("B"))


def text_array(texts: Sequence[bytes]) -> BinaryValue:
    """Encode UTF-8 texts as a `text[]` whose subscripts start at 0."""
    elements = b"".join([len(text).to_bytes(4) + text for text in texts])
    return BinaryValue(_header("text", [len(texts)], [0]) + elements)


def json_value(value: object) -> BinaryValue:
    """Encode a value as `jsonb`, whose binary form is a version byte and then the JSON text."""
    return BinaryValue(b"\x01" + json.dumps(value, ensure_ascii=False).encode())


def _header(element_type: str, shape: Sequence[int], lower_bounds: Sequence[int]) -> bytes:
    """Encode the number of dimensions, a flag for NULLs, the type, and each length and bound."""
    bounds = [bound for pair in zip(shape, lower_bounds, strict=True) for bound in pair]
    return struct.pack(f">{3 + len(bounds)}i", len(shape), 0, types[element_type].oid, *bounds)

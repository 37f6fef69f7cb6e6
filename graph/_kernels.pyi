import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Ints = NDArray[np.int32]

def take_rows(table: _Floats, rows: _Ints, out: _Floats, start: int, stop: int) -> None: ...
def sum_rows(
    table: _Floats,
    offsets: NDArray[np.int64],
    members: _Ints,
    weights: _Floats | None,
    out: _Floats,
    start: int,
    stop: int,
) -> None: ...
def pair_dots(vectors: _Floats, ends: _Ints, out: _Floats, start: int, stop: int) -> None: ...
def apply_rows(
    table: _Floats,
    rows: _Ints,
    gradients: _Floats,
    squares: _Floats | None,
    rate: float,
    start: int,
    stop: int,
) -> None: ...
def group(
    keys: _Ints, size: int, values: _Ints | None = None
) -> tuple[NDArray[np.int64], _Ints]: ...
def list_partners(ends: _Ints, size: int) -> tuple[NDArray[np.int64], _Ints, _Ints]: ...
def pack(buffer: NDArray[np.uint8], parts: NDArray[np.int64]) -> None: ...
def select_bags(
    offsets: NDArray[np.int64], members: _Ints, size: int, chosen: _Ints
) -> tuple[_Ints, NDArray[np.int64], _Ints, _Ints]: ...
def check_range(indices: _Ints, size: int) -> int: ...

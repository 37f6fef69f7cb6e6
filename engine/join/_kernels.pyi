import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Ints = NDArray[np.int64]
_Indices = NDArray[np.int32]

def scatter_rows(
    out: _Floats, target: _Ints, weights: _Floats | None, values: _Floats, source: _Ints | None
) -> None: ...
def scatter_codes(
    out: _Floats, target: _Ints, weights: _Floats | None, codes: _Ints, source: _Ints | None
) -> None: ...
def compact(index: _Ints, size: int) -> tuple[_Ints, _Ints]: ...
def extend_offsets(offsets: _Ints, column: _Ints, low: int, extent: int) -> None: ...
def nonzero_entries(
    dense: _Floats, rows: _Ints, columns: _Ints
) -> tuple[_Indices, _Indices, _Floats]: ...
def count_entries(counts: _Ints, row_indices: _Indices, rows: _Indices) -> None: ...
def place_entries(
    next_free: _Ints,
    indices: _Indices,
    data: _Floats,
    row_indices: _Indices,
    column_indices: _Indices,
    rows: _Indices,
    columns: _Indices,
    values: _Floats,
) -> None: ...

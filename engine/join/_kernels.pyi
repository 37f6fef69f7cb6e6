import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Ints = NDArray[np.int64]
_Places = NDArray[np.int32]

def scatter_rows(
    out: _Floats, target: _Ints, weights: _Floats | None, values: _Floats, source: _Ints | None
) -> None: ...
def scatter_codes(
    out: _Floats, target: _Ints, weights: _Floats | None, codes: _Ints, source: _Ints | None
) -> None: ...
def compact(index: _Ints, size: int) -> tuple[_Ints, _Ints]: ...
def extend_places(places: _Ints, column: _Ints, low: int, extent: int) -> None: ...
def nonzero_entries(
    dense: _Floats, rows: _Ints, columns: _Ints
) -> tuple[_Places, _Places, _Floats]: ...
def count_entries(counts: _Ints, places: _Places, rows: _Places) -> None: ...
def place_entries(
    free: _Ints,
    indices: _Places,
    data: _Floats,
    of_rows: _Places,
    of_columns: _Places,
    rows: _Places,
    columns: _Places,
    values: _Floats,
) -> None: ...

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Ints = NDArray[np.int64]

def scatter_rows(
    out: _Floats, target: _Ints, weights: _Floats | None, values: _Floats, source: _Ints | None
) -> None: ...
def scatter_codes(
    out: _Floats, target: _Ints, weights: _Floats | None, codes: _Ints, source: _Ints | None
) -> None: ...
def compact(index: _Ints, size: int) -> tuple[_Ints, _Ints]: ...
def extend_places(places: _Ints, column: _Ints, low: int, extent: int) -> None: ...

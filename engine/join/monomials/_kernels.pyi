import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Ints = NDArray[np.int64]
_Steps = NDArray[np.int32]

def list_powers(
    values: _Floats, rows: _Ints, weights: _Floats | None, parents: _Steps, factors: _Steps
) -> _Floats: ...
def add_powers(
    out: _Floats,
    target: _Ints,
    values: _Floats,
    rows: _Ints | None,
    weights: _Floats | None,
    parents: _Steps,
    factors: _Steps,
) -> None: ...
def add_products(
    out: _Floats,
    target: _Ints,
    left: _Floats,
    left_rows: _Ints,
    right: _Floats,
    right_rows: _Ints,
    tiles: _Ints,
) -> None: ...
def sort_by(groups: _Ints, count: int) -> tuple[_Ints, _Ints]: ...
def add_symmetric(
    out: _Floats, starts: _Ints | _Steps, columns: _Ints | _Steps, values: _Floats, vector: _Floats
) -> None: ...

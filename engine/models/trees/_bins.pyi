import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes

def widen_ranges(numbers: Floats, lowest: Floats, highest: Floats) -> None: ...
def bin_numbers(
    numbers: Floats, edges: Floats, starts: Codes, counts: Codes, out: NDArray[np.uint16]
) -> None: ...
def last_of_each_bin(values: NDArray[np.float64], most: int) -> NDArray[np.int64]: ...
def breaks(
    values: Floats, most: int
) -> tuple[list[tuple[int, float]], list[tuple[int, float]]]: ...

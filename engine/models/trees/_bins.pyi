import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes

def widen_ranges(numbers: Floats, lowest: Floats, highest: Floats) -> None: ...
def bin_numbers(
    numbers: Floats, edges: Floats, starts: Codes, counts: Codes, out: NDArray[np.uint16]
) -> None: ...
def quantile_cuts(values: Floats, max_bins: int) -> Ints: ...
def find_breaks(
    values: Floats, max_bins: int
) -> tuple[list[tuple[int, float]], list[tuple[int, float]]]: ...

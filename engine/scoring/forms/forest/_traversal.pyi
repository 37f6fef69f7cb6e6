from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes

NODE: np.dtype[Any]

def add_leaves(
    nodes: NDArray[Any],
    splits: int,
    bits: NDArray[np.uint8],
    starts: Ints,
    members: Codes,
    roots: Codes,
    first: Codes,
    values: Floats,
    numbers: Floats,
    columns: Ints,
    codes: Codes,
    scores: Floats,
) -> None: ...

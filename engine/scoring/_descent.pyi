from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.normalised.relation import Codes

NODE: np.dtype[Any]
MASKED_LEVELS: int

def descend(
    nodes: NDArray[Any],
    roots: Codes,
    first: Codes,
    starts: Ints,
    members: Codes,
    values: Floats,
    numbers: Floats,
    codes: Codes,
    scores: Floats,
) -> None: ...

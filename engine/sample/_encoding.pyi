import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes

def encode_rows(
    numbers_out: NDArray[np.float32],
    codes_out: Ints,
    rows: Codes,
    numbers: Floats,
    codes: Codes,
    number_targets: Ints,
    code_targets: Ints,
    means: Floats,
    factors: Floats,
) -> None: ...

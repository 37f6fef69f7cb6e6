from typing import Any

import numpy as np
from numpy.typing import NDArray

class Tree:
    workspace_count: int
    size: int
    pair_count: int
    def __init__(
        self,
        offsets: NDArray[np.int32],
        categorical: NDArray[np.bool_],
        outputs: int,
        max_depth: int,
        min_leaf_rows: int,
        batch_size: int,
    ) -> None: ...
    def start(self, seed: int, rows: int) -> None: ...
    def advance(self) -> bool: ...
    def finish(self) -> tuple[NDArray[Any], NDArray[np.int64], NDArray[np.int32]]: ...

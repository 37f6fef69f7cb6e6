import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.models.trees._tree import Tree

def add_leaves(scores: Floats, leaves: Codes, values: Floats) -> None: ...

class Binned:
    def __init__(
        self,
        by_row: NDArray[np.uint16],
        by_column: NDArray[np.uint16],
        offsets: Codes,
        places: Codes,
        links: list[tuple[Binned, Codes]],
        number: int,
    ) -> None: ...

class Rows:
    def __init__(
        self,
        binned: Binned,
        order: Codes,
        leaves: Codes,
        runs: Codes,
        counts: Codes | None,
        drawn: Codes | None,
    ) -> None: ...
    def aim(self, gradients: Floats, hessians: Floats | None, classes: Floats | None) -> None: ...
    def start(self, key: int, fraction: float) -> None: ...
    def route(self, tree: Tree, spare: Codes) -> None: ...
    def sum_leaves(self, sums: Floats) -> None: ...

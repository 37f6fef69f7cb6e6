import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.models.trees._tree import Tree

def add_leaf_values(scores: Floats, leaves: Codes, values: Floats) -> None: ...

class BinnedRelation:
    def __init__(
        self,
        by_row: NDArray[np.uint16],
        by_column: NDArray[np.uint16],
        offsets: Codes,
        locations: Codes,
        links: list[tuple[BinnedRelation, Codes]],
        dimension: int,
    ) -> None: ...

class RowPartition:
    def __init__(
        self,
        root: BinnedRelation,
        order: Codes,
        leaves: Codes,
        ranges: Codes,
        counts: Codes | None,
        bag_counts: Codes | None,
    ) -> None: ...
    def set_targets(
        self, gradients: Floats, hessians: Floats | None, classes: Floats | None
    ) -> None: ...
    def start(self, seed: int, row_fraction: float) -> None: ...
    def route(self, tree: Tree, scratch: Codes) -> None: ...
    def sum_leaves(self, sums: Floats) -> None: ...

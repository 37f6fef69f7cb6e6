from joinfit.engine.arrays import Ints
from joinfit.engine.models.trees._partition import BinnedRelation, RowPartition
from joinfit.engine.models.trees._tree import Tree

class Histograms:
    gradient_unit: float
    hessian_unit: float
    def __init__(
        self,
        tree: Tree,
        dimensions: list[BinnedRelation],
        key_runs: Ints,
        narrow: bool,
        threads: int,
        message_bytes: int,
        with_products: bool,
    ) -> None: ...
    def choose_units(self, largest_gradient: float, largest_hessian: float, rows: int) -> None: ...
    def plan_messages(self) -> None: ...
    def add_chunk(self, thread: int, partition: RowPartition) -> None: ...

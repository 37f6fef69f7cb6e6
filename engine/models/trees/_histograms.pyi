from joinfit.engine.arrays import Ints
from joinfit.engine.models.trees._rows import Binned, Rows
from joinfit.engine.models.trees._tree import Tree

class Histograms:
    gradient_unit: float
    hessian_unit: float
    def __init__(
        self,
        tree: Tree,
        dimensions: list[Binned],
        runs: Ints,
        narrow: bool,
        threads: int,
        key_bytes: int,
        with_products: bool,
    ) -> None: ...
    def scale(self, gradients: float, hessians: float, rows: int) -> None: ...
    def plan(self) -> None: ...
    def add(self, thread: int, rows: Rows) -> None: ...

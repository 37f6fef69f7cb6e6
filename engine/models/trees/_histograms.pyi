from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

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
        zeros: Callable[..., NDArray[Any]],
    ) -> None: ...
    def scale(self, gradients: float, hessians: float) -> None: ...
    def plan(self) -> None: ...
    def add(self, thread: int, rows: Rows) -> None: ...

import numpy as np
from numpy.typing import NDArray

from joinfit.graph.two_step import TwoStepGraph

_Floats = NDArray[np.float32]

BLOCK: int

class Stepper:
    def __init__(self, graph: TwoStepGraph) -> None: ...
    def row(self, u: int) -> NDArray[np.int32]: ...
    def degrees(self, vertices: NDArray[np.int64]) -> NDArray[np.int64]: ...
    def rows_of(self, pairs: NDArray[np.int32], any_will_do: bool) -> NDArray[np.int64]: ...
    def add_products(
        self, rows: _Floats, scales: _Floats, out: _Floats, start: int, stop: int
    ) -> None: ...

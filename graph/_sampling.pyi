from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from joinfit.graph.adjacency import Adjacency

_Ints = NDArray[np.int32]

class Method(IntEnum):
    SKIPGRAM_WALK = ...
    INDUCED_WALK = ...
    P_SAMPLING = ...
    UNIFORM_EDGE = ...
    GIVEN = ...

class Alias:
    def __init__(self, weights: NDArray[np.float64], first: int = 0) -> None: ...

class Drawer:
    def __init__(
        self,
        graph: Adjacency,
        method: Method,
        *,
        starts: Alias | None = None,
        length: int = 0,
        window: int = 0,
        probability: float = 1,
        p: float = 1,
        q: float = 1,
        edge_weight: float = 1,
    ) -> None: ...
    def add_negatives(
        self, samples: int, check: bool, noise: Alias | None = None, far_noise: Alias | None = None
    ) -> None: ...
    def draw(
        self, seed: int, first: int, count: int, given: Sequence[_Ints] | None = None
    ) -> tuple[_Ints, _Ints, _Ints, NDArray[np.float32]]: ...

def has_edges(indptr: NDArray[np.int64], indices: _Ints, pairs: _Ints) -> NDArray[np.bool_]: ...
def cumulate_rows(
    indptr: NDArray[np.int64], weights: NDArray[np.float64]
) -> NDArray[np.float64]: ...

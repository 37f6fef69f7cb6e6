from joinfit.engine.arrays import Floats
from joinfit.engine.models.trees._histograms import Histograms

class Splitter:
    def __init__(
        self,
        histograms: Histograms,
        tried_features: int,
        l2_reg: float,
        min_hessian: float,
        few_levels: int,
        step_size: float,
        design_effects: Floats,
    ) -> None: ...
    def search(self, first: int, stride: int, threads: int) -> None: ...

from joinfit.engine.models.trees._histograms import Histograms

class Splitter:
    def __init__(
        self,
        histograms: Histograms,
        tried: int,
        l2: float,
        min_hessian: float,
        few_levels: int,
        step: float,
    ) -> None: ...
    def search(self, first: int, step: int, threads: int) -> None: ...

from joinfit.engine.models.trees._histograms import Histograms

class Splitter:
    def __init__(
        self,
        histograms: Histograms,
        tried: int,
        l2: float,
        min_hessian: float,
        smoothing: float,
        min_level_rows: int,
    ) -> None: ...
    def search(self, first: int, step: int, threads: int) -> None: ...

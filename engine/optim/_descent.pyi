from joinfit.engine.arrays import Floats, Ints

def sweep(
    values: Floats,
    columns: Ints,
    starts: Ints,
    means: Floats,
    thresholds: Floats,
    weights: Floats,
    gradient: Floats,
    sweeps: int,
) -> None: ...

from joinfit.engine.arrays import Floats, Ints

def tally(
    shifts: Floats, numbers: Floats, rows: Ints, labels: Ints, weights: Floats | None
) -> Floats: ...

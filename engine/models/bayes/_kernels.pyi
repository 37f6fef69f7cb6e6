from joinfit.engine.arrays import Floats, Ints

def sum_by_class(
    shifts: Floats, numbers: Floats, rows: Ints, labels: Ints, weights: Floats | None
) -> Floats: ...

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes

def guide_table(starts: Ints, weights: Floats) -> tuple[Floats, Codes]: ...
def draw_rows(
    entries: Codes, uniforms: Floats, starts: Ints, shares: Floats | None, guide: Codes | None
) -> Codes: ...

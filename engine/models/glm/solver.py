"""The one solver: any loss, from a cold start or a warm one."""

from dataclasses import replace

from joinfit.engine.arrays import Floats
from joinfit.engine.models.glm.design import Design
from joinfit.engine.models.glm.hinge import Hinge, hinge
from joinfit.engine.models.glm.objectives import Factorised, Listed, Target
from joinfit.engine.optim.lbfgs import Minimum, evaluated, minimise
from joinfit.engine.optim.losses import Loss, products

_TOLERANCE = 1e-10
_CAUTIOUS_TOLERANCE = 1e-12  # a partial preconditioner may expect far less gain than there is
_PREVIEW_ROWS, _PREVIEW_ROWS_PER_WEIGHT = 20_000, 100


def solve(
    design: Design, loss: Loss, target: Target, penalty: float, cold: Floats, warm: Minimum | None
) -> Minimum:
    """`warm` is a fit to most of the rows, if there is one."""
    job, limit = design.job, design.job.options["max_iterations"]
    objective: Listed
    if loss is hinge:
        objective = Hinge(design, target, penalty, 1 if warm is None else 0.04)
    elif is_factorised(design, loss):
        objective = Factorised(design, loss, target, penalty)
    else:
        objective = Listed(design, loss, target, penalty)
    preview = None if warm else _preview(design, loss, target, penalty, cold)
    warm = warm or preview
    point = evaluated(objective, cold if warm is None else warm.weights)
    # One outlier among the other rows can make a warm start far worse than none.
    if warm and not point.value <= warm.value + abs(warm.value):
        better = point.weights if point.value < objective.evaluate(cold)[0] else cold
        point = evaluated(objective, better)
    if isinstance(objective, Hinge):
        fit = objective.minimise(point, limit)
    else:
        tolerance = _TOLERANCE if objective.well_known else _CAUTIOUS_TOLERANCE
        fit = minimise(job, objective, point, tolerance, limit)
    return replace(fit, curve=preview.curve[:-1] + fit.curve) if preview else fit


def is_factorised(design: Design, loss: Loss) -> bool:
    """Whether the join is not listed, and yet the fit is to all of it."""
    return design.blocks.sampled and bool(products(loss, 1))


def _preview(
    design: Design, loss: Loss, target: Target, penalty: float, start: Floats
) -> Minimum | None:
    """Take the first, long steps on a few of the rows."""
    rows = max(_PREVIEW_ROWS, _PREVIEW_ROWS_PER_WEIGHT * len(start), design.rows // 64)
    if design.rows < 8 * rows or is_factorised(design, loss):
        return None
    few = design.over(design.folds, design.rows // rows)
    objective = Listed(few, loss, target, max(penalty, 1 / rows))
    return minimise(design.job, objective, evaluated(objective, start), 1e-4, 30)

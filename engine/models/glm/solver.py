"""Minimising any loss over a design matrix: which objective to use, and where to start."""

from collections.abc import Callable
from dataclasses import replace

from joinfit.engine.arrays import Floats
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.models.glm.hinge import HingeObjective
from joinfit.engine.models.glm.objectives import FactorisedObjective, LabelCoding, RowObjective
from joinfit.engine.optim.lbfgs import Minimum, Point, minimise, point_at
from joinfit.engine.optim.losses import Loss, factorised_terms, hinge

_TOLERANCE = 1e-10
_CAUTIOUS_TOLERANCE = 1e-12  # a partial preconditioner may expect far less gain than there is

# A preview is a rough fit to a few of the rows, which takes the first, long steps cheaply.
_PREVIEW_ROWS, _PREVIEW_ROWS_PER_WEIGHT = 20_000, 100  # the fewest that it takes
_PREVIEW_LEAST_THINNING, _PREVIEW_MOST_THINNING = 8, 64  # it takes one row in 8 to 64
_PREVIEW_TOLERANCE, _PREVIEW_ITERATIONS = 1e-4, 30


def solve(
    design: DesignMatrix,
    loss: Loss,
    coding: LabelCoding,
    penalty: float,
    *,
    cold_start: Floats,
    warm_start: Minimum | None,
    max_iterations: int,
    on_step: Callable[[], None],
) -> Minimum:
    """Minimise the mean loss plus the penalty. A `warm_start` is a fit to most of these rows."""
    objective: RowObjective
    if loss is hinge:
        objective = HingeObjective(design, coding, penalty, is_warm=warm_start is not None)
    elif is_factorised(design, loss):
        objective = FactorisedObjective(design, loss, coding, penalty)
    else:
        objective = RowObjective(design, loss, coding, penalty)

    preview = None
    if warm_start is None:
        preview = _preview(design, loss, coding, penalty, cold_start, on_step)
    point = _starting_point(objective, cold_start, warm_start or preview)

    if isinstance(objective, HingeObjective):
        fit = objective.minimise(point, max_iterations, on_step)
    else:
        tolerance = _TOLERANCE if objective.knows_hessian else _CAUTIOUS_TOLERANCE
        fit = minimise(objective, point, tolerance, max_iterations, on_step)
    return fit if preview is None else replace(fit, curve=preview.curve[:-1] + fit.curve)


def is_factorised(design: DesignMatrix, loss: Loss) -> bool:
    """Say whether this loss is fitted to the whole join, though only a sample was enumerated."""
    return design.join_rows.sampled and bool(factorised_terms(loss, 1))


def _starting_point(objective: RowObjective, cold: Floats, earlier: Minimum | None) -> Point:
    """Start from an earlier fit, unless an outlier that it never saw makes `cold` better."""
    if earlier is None:
        return point_at(objective, cold)
    point = point_at(objective, earlier.weights)
    if point.value <= earlier.value + abs(earlier.value):  # the loss has at most doubled
        return point
    cold_value, _ = objective.evaluate(cold)
    return point_at(objective, point.weights if point.value < cold_value else cold)


def _preview(
    design: DesignMatrix,
    loss: Loss,
    coding: LabelCoding,
    penalty: float,
    start: Floats,
    on_step: Callable[[], None],
) -> Minimum | None:
    """Fit roughly to a few of the rows, if there are enough for that to save time."""
    n_rows = max(
        _PREVIEW_ROWS,
        _PREVIEW_ROWS_PER_WEIGHT * len(start),
        design.n_rows // _PREVIEW_MOST_THINNING,
    )
    thinning = design.n_rows // n_rows
    if thinning < _PREVIEW_LEAST_THINNING or is_factorised(design, loss):
        return None
    thinned = design.on_folds(design.folds, one_in=thinning)
    objective = RowObjective(thinned, loss, coding, max(penalty, 1 / n_rows))
    point = point_at(objective, start)
    return minimise(objective, point, _PREVIEW_TOLERANCE, _PREVIEW_ITERATIONS, on_step)

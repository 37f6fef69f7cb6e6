"""The pass that filters out the rows whose sample weight is zero."""

from joinfit.planner.features.roles import has_weight, number_value
from joinfit.planner.passes.state import PlanState


def drop_zero_weights(state: PlanState) -> None:
    """Add a filter that leaves out the rows of weight 0.

    They add nothing to any weighted sum, so this is safe, and every other weight has a reciprocal.
    A NULL or negative weight passes the filter, so that the engine can refuse it.

    Example, for sample_weight = 'w':
        WHERE (s.w BETWEEN 0 AND <the least weight>) IS NOT TRUE
    """
    weight = state.request.features.weight
    if weight is None:
        return
    column = {column.name: column for column in state.request.columns}[weight.column]
    for branch in state.branches:
        selected = state.outputs(branch.query)[weight.column]
        branch.query.filters.append(has_weight(number_value(weight, selected, column)))

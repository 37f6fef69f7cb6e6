"""The pass that sets validation rows apart, when rows are held out by `split_column`."""

from dataclasses import replace

from joinfit.planner.parse.text import SqlText
from joinfit.planner.passes.state import PlanState
from joinfit.planner.physical.sampling import spread_sample
from joinfit.planner.probes import quantiles
from joinfit.planner.task import FallbackLevel
from joinfit.planner.tree.node import Node, smallest_node_for
from joinfit.sql.quoting import literal

SHARE_BEFORE_VALIDATION = 0.8  # of the training rows, when they are cut in order


def choose_validation_rows(state: PlanState) -> None:
    """Find the value of `split_column` from which training rows serve to choose a penalty.

    Random folds would let the penalty be chosen on rows that are older than those it is fitted to.
    The cut is estimated from a sample. Any cut gives a valid split, so it need not be exact.

    Example: if days 0 to 99 are for training, and days from 100 are held out, then days from
    about 80 to 99 are for validation.
    """
    split = state.request.split
    if split.column is None or not split.folds:
        return
    samples = []
    for branch in state.branches:
        value = state.outputs(branch.query)[split.column]
        if state.request.fallback == FallbackLevel.NONE:
            node = smallest_node_for(branch.query, value)
        else:  # The value may be what failed, on a row that the join drops.
            node = Node(branch.query.sources, list(branch.query.filters))
        # As a filter, this could be pushed down to rows that the join drops.
        is_training = SqlText.of(value.wrapped(), f"< {literal(str(split.held_from))}")
        item = SqlText.of("CASE WHEN", is_training, "THEN", value, "END AS value")
        samples.append(spread_sample(node, item))
    [cut] = quantiles(state.server, " UNION ALL ".join(samples), [SHARE_BEFORE_VALIDATION])
    state.request = replace(state.request, split=replace(split, validated_from=cut))

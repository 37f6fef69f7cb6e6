"""The pass that assigns each row of the join to a fold, or holds it out."""

from joinfit.planner.holdout.split import ordered_bits, split_bits
from joinfit.planner.parse.text import SqlText
from joinfit.planner.passes.choose_validation_rows import SHARE_BEFORE_VALIDATION
from joinfit.planner.passes.state import PlanState, UnionBranch
from joinfit.planner.probes import quantiles
from joinfit.planner.tree.node import smallest_node_for


def split_rows(state: PlanState) -> None:
    """Write the expressions whose bits say which fold a row is in.

    They depend only on the row's own values, so every statement that reads a row agrees about it.

    Examples:
        by the key of the label's row:  width_bucket(<hash of o.id>, <the folds' bounds>) * 2
        by a column, or by a window:    CASE WHEN day >= '100' THEN 6 WHEN day >= '80' THEN 2 ...
    """
    for branch in state.branches:
        if branch.order_key:
            branch.split_bits = _bits_by_window_order(branch, state)
        else:
            outputs, split = state.outputs(branch.query), state.request.split
            branch.split_bits = split_bits(split, outputs, branch.label_keys, branch.types)


def _bits_by_window_order(branch: UnionBranch, state: PlanState) -> list[SqlText]:
    """Hold out the last labelled rows in the window's order, and validate on those before them."""
    split, label, [order] = state.request.split, state.label(branch.query), branch.order_key
    node = smallest_node_for(branch.query, order)
    is_labelled = SqlText.of("true")
    if label.aliases <= node.aliases:
        is_labelled = SqlText.of(label.wrapped(), "IS NOT NULL")
    rows = node.select(SqlText.of("CASE WHEN", is_labelled, "THEN", order, "END AS value")).sql
    training_share = 1 - split.fraction
    shares = [training_share, training_share * SHARE_BEFORE_VALIDATION]
    held_from, validated_from = quantiles(state.server, rows, shares)
    return ordered_bits(
        order, held_from if split.fraction else None, validated_from if split.folds else None
    )

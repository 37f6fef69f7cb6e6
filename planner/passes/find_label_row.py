"""The pass that finds which rows of the join have related labels.

A *branch* is one SELECT of a UNION ALL, or the whole of any other query.
"""

from dataclasses import replace

from joinfit.planner.bind.query import Query
from joinfit.planner.holdout.label_row import LabelRow
from joinfit.planner.holdout.windows import find_window
from joinfit.planner.passes.state import PlanState, UnionBranch


def find_label_row(state: PlanState) -> None:
    """Start a branch for each flat query, and find the key of the row that its label comes from.

    A join repeats that row, and its repeats must fall on the same side of the split. If the label
    is computed from a window's moving frame, the window's order and partition are found instead.
    The pass may add columns to a sub-select, which changes none of the query's rows.

    Examples:
        SELECT o.total AS label, l.product FROM orders o JOIN lines l ON l.order_id = o.id
            has the key (o.id)
        SELECT avg(units) OVER (PARTITION BY store ORDER BY day ROWS 6 PRECEDING) AS label ...
            has the order (day) and the partition (store)
    """
    state.branches = [_start_branch(query, state) for query in state.queries]


def _start_branch(bound: Query, state: PlanState) -> UnionBranch:
    # Later passes change the sources and filters, and planning may start again from `bound`.
    sources = [replace(source) for source in bound.sources]
    query = replace(bound, sources=sources, filters=list(bound.filters))
    branch = UnionBranch(query, unsealed_query=query)
    split, label = state.request.split, state.label(query)
    if not (split.hashes_rows or split.clusters):
        return branch

    branch.window = find_window(query, label)
    if branch.window is None:
        row = LabelRow(query, label, state.server, state.number_rows)
        branch.label_keys, branch.has_primary_key = row.keys, row.is_primary
        return branch
    if split.hashes_rows:
        branch.order_key = [branch.window.order]
    if state.clusters_by_label_row:
        branch.partition_key = branch.window.partition
    return branch

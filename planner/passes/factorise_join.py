"""The pass that chooses the variable order, and gives each feature to a node of the join tree.

A *node* is one relation, or several that PostgreSQL joins. The *variable order* is a forest of the
join's keys, from which the tree follows: see `tree/variable_order.py`.
"""

from joinfit.planner.features.roles import number_value, reciprocal
from joinfit.planner.holdout.split import LABEL_ROW, row_hash
from joinfit.planner.passes.state import PlanState, UnionBranch
from joinfit.planner.task import FallbackLevel
from joinfit.planner.tree.factorise import factorise
from joinfit.planner.tree.sum_request import LABEL_COLUMN, SumRequest


def factorise_join(state: PlanState) -> None:
    """Build each branch's join tree, so that its relations can be summed one at a time.

    Sums distribute over a join only if it is acyclic, its conditions are equalities of keys, and
    each expression can be computed at one node. Relations that break this are merged into one
    node, which PostgreSQL joins.

    Example:
        SELECT s.units, i.price, t.area FROM sales s JOIN items i USING (item)
                                                     JOIN stores t USING (store)
    has the variable order         and so the join tree
        item                           s: units
        ├─ store                       ├─ i: price, by item
        │  ├─ s                        └─ t: area, by store
        │  └─ t
        └─ i
    """
    request = state.request
    reason_to_merge_all = None
    if request.fallback == FallbackLevel.FLAT:
        reason_to_merge_all = f"an expression failed when they were read apart ({request.failure})"
    for branch in state.branches:
        sums = _sum_request(branch, state)
        branch.tree = factorise(branch.query, sums, branch.types, state.server, reason_to_merge_all)


def _sum_request(branch: UnionBranch, state: PlanState) -> SumRequest:
    """Write the model's numbers and categories as expressions over one branch's relations."""
    request, features = state.request, state.request.features
    outputs = state.outputs(branch.query)
    result_columns = {column.name: column for column in request.columns}
    if state.clusters_by_label_row:
        keys = branch.label_keys or [branch.partition_key or branch.query.outputs]
        outputs[LABEL_ROW] = row_hash(keys, branch.types)
        result_columns[LABEL_ROW] = branch.types[outputs[LABEL_ROW]]

    weight_column = None if features.weight is None else len(features.numbers)
    numbers = {}
    for column, feature in enumerate(features.read):
        if column == LABEL_COLUMN and features.target != "number":
            continue
        selected = outputs[feature.column]
        value = number_value(feature, selected, result_columns[feature.column])
        numbers[column] = (selected, reciprocal(value) if column == weight_column else value)

    return SumRequest(
        numbers=numbers,
        weight_column=weight_column,
        categories=[(outputs[f.column], result_columns[f.column]) for f in features.coded],
        split_bits=branch.split_bits,
        fold_count=request.split.fold_count,
        memory_limit=request.memory_limit,
        may_expand_products=request.products,
        may_group_large_nodes=request.grouping,
        may_sum_in_server=request.grouping and request.execution != "client",
    )

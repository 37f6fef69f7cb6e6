"""The pass that measures each node of the join tree on a small sample.

The estimates for a node, such as its rows and its distinct keys, are its `Profile`.
"""

from joinfit.planner.holdout.label_sample import LabelSample
from joinfit.planner.holdout.totals import is_own_total
from joinfit.planner.passes.state import PlanState, UnionBranch
from joinfit.planner.physical.measure import profile_nodes


def sample_nodes(state: PlanState) -> None:
    """Profile each node, and fetch the sample for `keep_copies_together` in the same round trip.

    A profile only chooses among plans that all give the right sums, so a poor one costs only time.

    Example: 3,000 rows of `sales` show that it has about 50 stores and 4,000 items, that it is
    stored in the order of its days, and that a typical number of units is 12.
    """
    look_for_copies = state.verdict is None and _may_have_copies(state)
    for branch in state.branches:
        other_queries = []
        if look_for_copies and (sample := _label_sample(branch, state)):
            branch.label_sample = sample
            other_queries.append(sample.query())
        branch.tree.profiles, answers = profile_nodes(
            branch.tree.root, state.server, state.request.sums, other_queries
        )
        if other_queries:
            [(branch.packed_sample,)] = answers


def _may_have_copies(state: PlanState) -> bool:
    """Say whether the label needs the check for copies. A group's own count or sum does not."""
    target = state.request.features.target
    if target == "none":
        return False
    branch, *other_branches = state.branches
    if other_branches or target != "number" or not branch.label_keys:
        return True
    query = branch.unsealed_query
    return not is_own_total(query, state.label(query), state.server)


def _label_sample(branch: UnionBranch, state: PlanState) -> LabelSample | None:
    node = branch.label_node()
    if node is None:
        return None
    sample = LabelSample(
        node,
        branch.label_keys,
        branch.has_primary_key,
        state.outputs(branch.query),
        {column.name: column for column in state.request.columns},
        state.request.features,
        branch.types,
    )
    if not sample.candidates and any(source.gathered for source in node.sources):
        return None  # no column can give the label away, so spare the shard a fetch of its rows
    return sample

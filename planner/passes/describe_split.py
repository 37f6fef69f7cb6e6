"""The pass that records on each join tree how its rows were split."""

from joinfit.planner.holdout.check import SampleVerdict
from joinfit.planner.holdout.split import Dependence
from joinfit.planner.passes.state import PlanState, UnionBranch
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node

# A sample's count of distinct keys is an estimate, so this share of the rows counts as all of them.
_NEARLY_ALL = 0.9


def describe_split(state: PlanState) -> None:
    """Record how the rows are split, and which of them have related labels.

    Notices, `explain` and clustered standard errors use this. The pass changes no SQL.

    Example: if the label is `orders.total`, and each order joins to several lines, then the rows
    are hashed by `orders.id`, and their dependence is LABEL_ROW.
    """
    split, verdict = state.request.split, state.verdict or SampleVerdict()
    for branch in state.branches:
        tree = branch.tree
        tree.query, tree.split_bits = branch.query, branch.split_bits
        tree.dependence = _dependence(branch, verdict)
        tree.window_order = _window_order_name(branch, state)
        tree.ordered = tree.window_order is not None or split.column is not None
        if split.hashes_rows:
            tree.hashed = branch.label_keys
        if branch.label_sample:
            tree.copies = [column.name for column in verdict.copies]


def _window_order_name(branch: UnionBranch, state: PlanState) -> str | None:
    """Name the order by which rows are held out: as a column of the result, or else as SQL."""
    if branch.window is None or not branch.order_key:
        return None
    names = {text: name for name, text in state.outputs(branch.unsealed_query).items()}
    return names.get(branch.window.order, branch.window.order.sql)


def _dependence(branch: UnionBranch, verdict: SampleVerdict) -> Dependence:
    if branch.window is not None:
        return Dependence.PARTITION if branch.window.partition else Dependence.SERIES
    if verdict.copies or verdict.key_repeats:
        return Dependence.LABEL_ROW
    node = branch.label_node()
    if node is not None and _join_repeats(branch.tree, node):
        return Dependence.LABEL_ROW
    return Dependence.NONE


def _join_repeats(tree: JoinTree, node: Node) -> bool:
    """Say whether a row of `node` may meet several rows of the other nodes.

    It may unless, along every edge of the tree, the side away from `node` has each key once.
    """
    for parent in tree.root.walk():
        for child in parent.children:
            if node not in child.walk():
                if not tree.profiles[child].unique:
                    return True
            elif not parent.unique_on(child.key):
                profile = tree.profiles[parent]
                keys = [parent.keys[variable].text for variable in child.key]
                if profile.distinct_count(*keys) < _NEARLY_ALL * profile.rows:
                    return True
    return False

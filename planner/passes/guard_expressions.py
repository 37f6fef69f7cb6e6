"""The pass that keeps expressions away from rows that the join drops, after one has failed."""

from joinfit.planner.passes.state import PlanState
from joinfit.planner.physical.reduce import reduce_fully
from joinfit.planner.task import FallbackLevel


def guard_expressions(state: PlanState) -> None:
    """Cut every node of the join tree down to the rows that are in the whole join.

    Semi-joins drop only rows that have no match, so the sums do not change. They are costly, so
    they are added only once an expression has failed without them.

    Example: `1 / i.price` fails on an item that costs 0 and was never sold. The items become
        SELECT 1 / i.price FROM items i WHERE (i.item) IN (SELECT s.item FROM sales s)
    """
    if state.request.fallback != FallbackLevel.REDUCED:
        return
    for branch in state.branches:
        reduce_fully(branch.tree.root)
        branch.tree.notes.append(
            "each table is first cut down to the rows that join,"
            f" because an expression failed ({state.request.failure})"
        )

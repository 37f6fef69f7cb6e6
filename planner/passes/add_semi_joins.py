"""The pass that spares the engine from reading rows that the join will drop.

A *node* is one table of the join tree, or several that PostgreSQL joins, and its *profile* holds
the estimates from its sample. A *fallback plan* is one that is made after an earlier plan's SQL
failed.
"""

from joinfit.planner.passes.state import PlanState
from joinfit.planner.physical.reduce import reduce_by_root, reduce_where_it_pays
from joinfit.planner.task import FallbackLevel


def add_semi_joins(state: PlanState) -> None:
    """Filter a large node by the keys of another, where the profiles say that few rows will stay.

    This drops only rows that have no match, so the sums do not change. The side that a LEFT JOIN
    keeps is never filtered by the side that it pads. A fallback plan is left as it is.

    Example: with `WHERE t.region = 'north'`, which keeps 2 of 50 stores, the sales become
        SELECT ... FROM sales s
        WHERE (s.store) IN (SELECT t.store FROM stores t WHERE t.region = 'north')
    """
    if state.request.fallback != FallbackLevel.NONE:
        return
    for branch in state.branches:
        root, profiles = branch.tree.root, branch.tree.profiles
        reduce_where_it_pays(root, profiles)
        if state.request.execution != "client":
            reduce_by_root(root, profiles, state.server)

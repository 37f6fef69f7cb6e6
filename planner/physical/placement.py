"""Decide who sums each node of a join tree: PostgreSQL in views, or the client from its rows.

A *view* is one GROUP BY (see `views.py`). A *dimension* is a node that has one row for each value
of the key that joins it to its parent. `shifts` has a typical value for each numeric column, which
is subtracted before summing to keep the sums accurate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical import scans
from joinfit.planner.physical.choose_views import choose_views
from joinfit.planner.physical.cost import reading_cost, view_cost
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.physical.views import ChildStats, View, ViewBlock, ViewProblem

EXECUTIONS = ("auto", "database", "client")

# Why a node's rows are read, for `explain`: by the value of `execution`, or for a dimension.
REASONS = {
    "auto": "PostgreSQL would be much slower to sum them",
    "client": "execution is 'client'",
    "database": "their sums would be larger than they are",
    "dimension": "it has one row for each key",
}

_TOLERATED_SLOWDOWN = 3  # `auto` leaves the work to PostgreSQL unless that is this much slower
_NOTICEABLE = 20e6  # nanoseconds


def below_root(
    projection: Projection, shifts: Mapping[int, float], execution: str, connections: int
) -> NodeScan:
    """Plan the scan of a node below the root.

    A dimension is read as it is. Any other node is grouped by its keys and categories, if that
    costs little enough, and the client joins the groups to its children.
    """
    if projection.profile.unique:
        return replace(scans.read_rows(projection, connections), reason=REASONS["dimension"])
    if projection.node.oversized:
        execution = "database"
    # The sums of products of a very wide node are more numbers than its rows would be.
    if execution != "client" and len(projection.number_blocks) <= 1:
        view = _grouped_by_every_key(projection)
        problem = scans.view_problem(projection, [], [], connections)
        if view_cost(view, problem) <= cost_limit(projection, problem, execution):
            return scans.compute_views([view], projection, shifts, connections)[0]
    return replace(scans.read_rows(projection, connections), reason=REASONS[execution])


def for_root(
    projection: Projection,
    children: Sequence[ChildStats],
    child_blocks: Sequence[ViewBlock],
    shifts: Mapping[int, float],
    execution: str,
    connections: int,
) -> list[NodeScan]:
    """Plan the scans of the root: its cheapest views, or else one read of its rows."""
    if execution != "client":
        problem = scans.view_problem(projection, children, child_blocks, connections)
        if views := choose_views(problem, cost_limit(projection, problem, execution)):
            return scans.compute_views(views, projection, shifts, connections)
    return [replace(scans.read_rows(projection, connections), reason=REASONS[execution])]


def cost_limit(projection: Projection, problem: ViewProblem, execution: str) -> float:
    """Return the most that summing a node in PostgreSQL may cost, before its rows are read."""
    if execution == "database":
        return inf
    return max(_TOLERATED_SLOWDOWN * reading_cost(projection, len(problem.blocks)), _NOTICEABLE)


def _grouped_by_every_key(projection: Projection) -> View:
    blocks = scans.node_blocks(projection)
    fields = [*projection.keys.values(), *(block.field for block in blocks if block.field)]
    return View(()).extended(fields, (), *((block, block) for block in blocks))

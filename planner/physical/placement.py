"""Who sums each node: PostgreSQL, or the client from its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical import scans
from joinfit.planner.physical.choose_views import choose_views
from joinfit.planner.physical.cost import reading_cost, view_cost
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.physical.views import ChildStats, ViewBlock, ViewProblem

EXECUTIONS = ("auto", "database", "client")

_TOLERATED = 3  # `auto` leaves the work to PostgreSQL unless that is so many times slower
_NOTICEABLE = 20e6  # nanoseconds
REASONS = {
    "auto": "PostgreSQL would be much slower to sum them",
    "client": "execution is 'client'",
    "database": "they are fewer numbers than their products",
}


def below_root(
    projection: Projection, shifts: Mapping[int, float], execution: str, connections: int
) -> NodeScan:
    """A dimension is read as it is. Any other node is grouped by its keys and categories."""
    if projection.node.oversized:
        execution = "database"
    # The sums of products of a very wide node are more than its rows would be.
    if execution != "client" and not projection.profile.unique and len(projection.chunks) <= 1:
        view = scans.by_every_key(projection)
        problem = scans.view_problem(projection, [], [], connections)
        if view_cost(view, problem) <= cost_limit(projection, problem, execution):
            return scans.compute_views([view], projection, shifts, connections)[0]
    reason = "it is a dimension" if projection.profile.unique else REASONS[execution]
    return replace(scans.read_rows(projection, connections), reason=reason)


def for_root(
    projection: Projection,
    children: Sequence[ChildStats],
    below: Sequence[ViewBlock],
    shifts: Mapping[int, float],
    execution: str,
    connections: int,
) -> list[NodeScan]:
    if execution != "client":
        problem = scans.view_problem(projection, children, below, connections)
        if views := choose_views(problem, cost_limit(projection, problem, execution)):
            return scans.compute_views(views, projection, shifts, connections)
    return [replace(scans.read_rows(projection, connections), reason=REASONS[execution])]


def cost_limit(projection: Projection, problem: ViewProblem, execution: str) -> float:
    """The most that summing in PostgreSQL may cost."""
    if execution == "database":
        return inf
    return max(_TOLERATED * reading_cost(projection, len(problem.blocks)), _NOTICEABLE)

"""Who sums each node: PostgreSQL, or the client from its rows."""

from collections.abc import Mapping, Sequence

from joinfit.planner import passes
from joinfit.planner.choose_views import choose_views
from joinfit.planner.cost import cost_of, reading_cost
from joinfit.planner.passes import Pass
from joinfit.planner.projection import Projection
from joinfit.planner.views import Block, Port

EXECUTIONS = ("auto", "database", "client")

_TOLERATED = 3  # `auto` leaves the work to PostgreSQL unless that is so many times slower
_NOTICEABLE = 20e6  # nanoseconds


def below_root(
    projection: Projection, shifts: Mapping[int, float], execution: str, connections: int
) -> Pass:
    """A dimension is read as it is. Any other node is grouped by its keys and categories."""
    if projection.node.oversized:
        execution = "database"
    # The sums of products of a very wide node are more than its rows would be.
    if execution != "client" and not projection.profile.unique and len(projection.chunks) <= 1:
        view = passes.by_every_key(projection)
        problem = passes.root_problem(projection, [], [], connections)
        if _worth_it(cost_of(view, problem), projection, len(problem.blocks), execution):
            return passes.compute_views([view], projection, shifts, connections)[0]
    return passes.read_rows(projection, connections)


def for_root(
    projection: Projection,
    ports: Sequence[Port],
    below: Sequence[Block],
    shifts: Mapping[int, float],
    execution: str,
    connections: int,
) -> list[Pass]:
    if execution != "client":
        problem = passes.root_problem(projection, ports, below, connections)
        views, cost = choose_views(problem)
        if _worth_it(cost, projection, len(problem.blocks), execution):
            return passes.compute_views(views, projection, shifts, connections)
    return [passes.read_rows(projection, connections)]


def _worth_it(cost: float, projection: Projection, blocks: int, execution: str) -> bool:
    reading = reading_cost(projection, blocks)
    return execution == "database" or cost <= max(_TOLERATED * reading, _NOTICEABLE)

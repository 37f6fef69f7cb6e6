"""Which children a node looks up row by row, and whether PostgreSQL or the client does so.

A child that has one row for each key may be looked up, which widens the node's rows. Any other is
kept as a key to group by, and multiplied in afterwards.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from math import inf, prod

from joinfit.engine.join.feature_blocks import value_position
from joinfit.engine.join.monomials.arithmetic import WIDE
from joinfit.engine.join.monomials.elimination import Branch
from joinfit.engine.join.monomials.listing import Listing
from joinfit.engine.join.monomials.space import MonomialSpace
from joinfit.planner.emit.powers import PowerSql, PowerView
from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical import scans
from joinfit.planner.physical.cost import MAX_AGGREGATES, expected_groups, view_cost
from joinfit.planner.physical.placement import REASONS, cost_limit
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.physical.views import ChildStats, ViewBlock
from joinfit.planner.tree.node import Node

# In nanoseconds, as the planner's costs are.
_SUM, _SUM_IN_BLAS = 0.6, 0.1
_PRODUCT, _REGROUPING = 0.5, 6
_LARGE_GROUP = 64  # rows


def kept_by_client(
    ring: MonomialSpace,
    node: Node,
    own: Sequence[int],
    levels: Mapping[int, float],
    rows: float,
    entries: float,
    branches: Sequence[Branch],
) -> list[Branch]:
    """For a node with `own` variables, whose `rows` are summed into so many `entries`."""

    def cost(kept: Collection[Branch]) -> float:
        sizes = {frozenset(branch.node.key): float(branch.entries) for branch in kept}
        sizes[frozenset(node.key or [-1])] = entries
        groups = prod(n for key, n in sizes.items() if not any(key < other for other in sizes))
        groups = min(groups, rows)
        listed = [branch for branch in branches if branch not in kept]
        width = ring.expected(*together(own, levels, listed), 1, 1)
        looped = width if rows < _LARGE_GROUP * groups else min(width, WIDE)
        later = ring.expected(*together(own, levels, branches), groups, rows) * len(kept)
        return rows * (_SUM * looped + _SUM_IN_BLAS * (width - looped)) + _PRODUCT * later

    return _cheapest(branches, cost)


def below_root(
    ring: MonomialSpace,
    projection: Projection,
    shifts: dict[int, float],
    execution: str,
    connections: int,
) -> NodeScan:
    """A dimension is read as it is. With `database`, any other node is grouped by its keys."""
    if projection.profile.unique:
        reason = REASONS["dimension"]
    elif execution != "database" and not projection.node.oversized:
        reason = REASONS[execution]
    elif view := _view(ring, projection, [], projection.keys.values(), {}):
        return _computed(view, projection, shifts, connections)
    else:
        reason = REASONS["database"]
    return replace(scans.read_rows(projection, connections), reason=reason)


def for_root(
    ring: MonomialSpace,
    branches: Sequence[Branch],
    columns: Mapping[str, Mapping[int, int]],
    projection: Projection,
    ports: Sequence[ChildStats],
    below: Sequence[ViewBlock],
    shifts: dict[int, float],
    execution: str,
    connections: int,
) -> list[NodeScan]:
    """`columns` gives each variable's column in the children's blocks, by their names."""
    if execution != "client":
        problem = scans.view_problem(projection, ports, below, connections)
        port_of = dict(zip(branches, ports, strict=True))

        def view_of(kept: Collection[Branch]) -> PowerView | None:
            keys = {name for branch in kept for name in port_of[branch].key}
            keys |= {name for port in ports if port.fans_out for name in port.key}
            keys |= set(projection.categories.values())
            read = {
                b: columns.get(b.name, {}) for b in below if b.child and not b.child.key <= keys
            }
            return _view(ring, projection, ports, keys, read)

        def cost(kept: Collection[Branch]) -> float:
            if (view := view_of(kept)) is None:
                return inf
            # Its groups are multiplied by all but the last child before they are grouped again.
            early = [branch for branch in branches if branch not in in_order(kept)[-1:]]
            width = ring.expected(*together(*own_features(projection), early), 1, 1)
            return view_cost(view, problem) + _REGROUPING * width * expected_groups(view, problem)

        view = view_of(_cheapest(branches, cost)) or view_of(branches)
        if view and view_cost(view, problem) <= cost_limit(projection, problem, execution):
            return [_computed(view, projection, shifts, connections)]
    return [replace(scans.read_rows(projection, connections), reason=REASONS[execution])]


def own_features(projection: Projection) -> tuple[list[int], dict[int, float]]:
    """A node's variables, but for its flags, and the levels that its sample leads one to expect."""
    node, profile = projection.node, projection.profile
    levels = {c: profile.distinct_count(value.text) for c, value in node.categories.items()}
    return [value_position(slot) for slot in node.numbers], levels


def in_order(branches: Collection[Branch]) -> list[Branch]:
    """To be multiplied in: the narrowest first, and of equals that with the most entries."""
    return sorted(branches, key=lambda branch: (len(branch.variables), -branch.entries))


def _cheapest(
    branches: Sequence[Branch], cost: Callable[[Collection[Branch]], float]
) -> list[Branch]:
    """The branches to keep. Starting from them all, one at a time is looked up if that pays."""
    needed = [branch for branch in branches if not isinstance(branch.content, Listing)]
    if len(needed) == len(branches):
        return in_order(branches)
    kept, best = list(branches), list(branches)
    least = cost(best)
    while len(kept) > len(needed):
        options = [[b for b in kept if b is not gone] for gone in kept if gone not in needed]
        lowest, i = min((cost(option), i) for i, option in enumerate(options))
        kept = options[i]
        if lowest < least:
            best, least = kept, lowest
    return in_order(best)


def together(
    own: Sequence[int], levels: Mapping[int, float], branches: Sequence[Branch]
) -> tuple[list[int], dict[int, float]]:
    below = {c: count for branch in branches for c, count in branch.levels.items()}
    return [*own, *(v for branch in branches for v in branch.variables)], {**levels, **below}


def _view(
    ring: MonomialSpace,
    projection: Projection,
    ports: Sequence[ChildStats],
    keys: Collection[str],
    looked_up: Mapping[ViewBlock, Mapping[int, int]],
) -> PowerView | None:
    """None if one statement cannot hold its aggregates."""
    own = scans.node_blocks(projection)
    columns = {value_position(s): (block, i) for block in own for i, s in enumerate(block.columns)}
    columns |= {v: (block, i) for block, places in looked_up.items() for v, i in places.items()}
    sums = frozenset(block for block, _ in columns.values())
    if ring.widths(columns)[-1] + sum(block.width or 0 for block in sums) > MAX_AGGREGATES:
        return None
    return PowerView(
        ports,
        frozenset([*keys, *(block.field for block in own if block.field)]),
        frozenset(block for block in looked_up if block.levels),
        sums,
        columns=columns,
        monomials=ring.powers(tuple(columns)).monomials,
    )


def _computed(
    view: PowerView, projection: Projection, shifts: dict[int, float], connections: int
) -> NodeScan:
    if not projection.node.once:
        for slot in projection.numbers:
            shifts.setdefault(slot, 0.0)  # as the SQL has it, so another branch must do the same
    return scans.compute_views([view], projection, shifts, connections, PowerSql)[0]

"""Choose how each node meets its children, and whether PostgreSQL or the client sums it.

A child is either *looked up* or *keyed*. Looking it up appends its features to each of the node's
rows, which needs it to have one row for each key. Otherwise the node's rows are grouped by the
child's key, and the child is multiplied in afterwards (see `elimination.py`). Looking up makes each
row wider, and keying makes the groups more numerous, so the choice is made by estimated cost.

A *node* is one relation of the join tree, and a *node scan* is the SQL that reads it. PostgreSQL
sums a node in a *view*, which is a GROUP BY with an aggregate for each monomial.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from math import inf, prod

from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.feature_blocks import value_position
from joinfit.engine.join.monomials.arithmetic import WIDE
from joinfit.engine.join.monomials.elimination import ChildSummary
from joinfit.engine.join.monomials.flat_rows import FlatRows
from joinfit.engine.join.monomials.space import MonomialSpace
from joinfit.planner.emit.powers import PowerSql, PowerView
from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical import scans
from joinfit.planner.physical.cost import MAX_AGGREGATES, expected_groups, view_cost
from joinfit.planner.physical.placement import REASONS, cost_limit
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.physical.views import ChildStats, ViewBlock

# In nanoseconds for each monomial, as the planner's costs are in nanoseconds.
_SUM, _SUM_IN_BLAS = 0.6, 0.1
_PRODUCT, _REGROUPING = 0.5, 6
_LARGE_GROUP = 64  # rows, from which a group is taken to be summed in BLAS
_FOLD_KEY = -1  # stands in for a join variable at the root, whose output is keyed by fold


def keyed_by_client(
    space: MonomialSpace,
    projection: Projection,
    children: Sequence[ChildSummary],
    rows: float,
    entries: float,
) -> list[ChildSummary]:
    """Return the children to key, when the client sums a node's `rows` into `entries` entries."""

    def cost(keyed: Collection[ChildSummary]) -> float:
        distinct = {frozenset(child.node.key): float(child.entries) for child in keyed}
        distinct[frozenset(projection.node.key or [_FOLD_KEY])] = entries
        # A key that is part of another makes no more groups.
        widest = [key for key in distinct if not any(key < other for other in distinct)]
        groups = min(prod(distinct[key] for key in widest), rows)
        looked_up = [child for child in children if child not in keyed]
        width = space.expected_sums(*features_of(projection, looked_up), 1, 1)
        looped = width if rows < _LARGE_GROUP * groups else min(width, WIDE)
        products = space.expected_sums(*features_of(projection, children), groups, rows) * len(
            keyed
        )
        return rows * (_SUM * looped + _SUM_IN_BLAS * (width - looped)) + _PRODUCT * products

    return _cheapest_keyed(children, cost)


def below_root(
    space: MonomialSpace, projection: Projection, shifts: dict[int, float], context: ScanContext
) -> NodeScan:
    """Return the node scan for a node below the root.

    PostgreSQL sums it by its keys only if it is not a dimension, and either the execution is
    'database' or it is too large for the client to hold.
    """
    if projection.profile.unique:
        return _read_rows(projection, context, REASONS["dimension"])
    if context.execution != "database" and not projection.node.oversized:
        return _read_rows(projection, context, REASONS[context.execution])
    view = _power_view(space, projection, [], projection.keys.values(), {})
    if view is None:
        return _read_rows(projection, context, REASONS["database"])
    return _compute_view(view, projection, shifts, context)


def for_root(
    space: MonomialSpace,
    projection: Projection,
    children: Mapping[ChildSummary, ChildStats],
    blocks: Mapping[ViewBlock, Mapping[int, int]],
    shifts: dict[int, float],
    context: ScanContext,
) -> NodeScan:
    """Return the node scan for the root, which computes one view or else reads the rows.

    `blocks` has the children's feature blocks, with the column of each variable in them.
    """
    if context.execution == "client":
        return _read_rows(projection, context, REASONS["client"])
    stats = list(children.values())
    problem = scans.view_problem(projection, stats, list(blocks), context.connections)

    def view_for(keyed: Collection[ChildSummary]) -> PowerView | None:
        keys = {name for child in keyed for name in children[child].key}
        keys |= {name for child in stats if child.fans_out for name in child.key}
        keys |= set(projection.categories.values())
        looked_up = {
            block: columns
            for block, columns in blocks.items()
            if block.child is not None and not block.child.key <= keys
        }
        return _power_view(space, projection, stats, keys, looked_up)

    def cost(keyed: Collection[ChildSummary]) -> float:
        view = view_for(keyed)
        if view is None:
            return inf
        # Its groups are multiplied by all but the last child before they are grouped again.
        last = in_order(keyed)[-1:]
        earlier = [child for child in children if child not in last]
        width = space.expected_sums(*features_of(projection, earlier), 1, 1)
        return view_cost(view, problem) + _REGROUPING * width * expected_groups(view, problem)

    view = view_for(_cheapest_keyed(list(children), cost)) or view_for(children)
    if view and view_cost(view, problem) <= cost_limit(projection, problem, context.execution):
        return _compute_view(view, projection, shifts, context)
    return _read_rows(projection, context, REASONS[context.execution])


def features_of(
    projection: Projection, children: Sequence[ChildSummary]
) -> tuple[list[int], dict[int, float]]:
    """Return the variables of a node and some children, and the levels of their categories.

    The node's rows may not have been read yet. So its NULL flags are left out, and its counts of
    levels come from its sample.
    """
    node, profile = projection.node, projection.profile
    variables = [value_position(column) for column in node.numbers]
    levels = {c: profile.distinct_count(value.text) for c, value in node.categories.items()}
    for child in children:
        variables += child.variables
        levels |= child.levels
    return variables, levels


def in_order(children: Collection[ChildSummary]) -> list[ChildSummary]:
    """Sort children to be multiplied in: the narrowest first, and then those with most entries."""
    return sorted(children, key=lambda child: (len(child.variables), -child.entries))


def _cheapest_keyed(
    children: Sequence[ChildSummary], cost: Callable[[Collection[ChildSummary]], float]
) -> list[ChildSummary]:
    """Choose greedily: start with all keyed, look up one more at a time, and keep the best seen."""
    required = [child for child in children if not isinstance(child.content, FlatRows)]
    if len(required) == len(children):
        return in_order(children)
    keyed = best = list(children)
    best_cost = cost(best)
    while len(keyed) > len(required):
        options = [
            [child for child in keyed if child is not looked_up]
            for looked_up in keyed
            if looked_up not in required
        ]
        lowest, i = min((cost(option), i) for i, option in enumerate(options))
        keyed = options[i]
        if lowest < best_cost:
            best, best_cost = keyed, lowest
    return in_order(best)


def _power_view(
    space: MonomialSpace,
    projection: Projection,
    children: Sequence[ChildStats],
    keys: Collection[str],
    looked_up: Mapping[ViewBlock, Mapping[int, int]],
) -> PowerView | None:
    """Return a view of all the monomials by `keys`, or None if one statement cannot hold them."""
    node_blocks = scans.node_blocks(projection)
    columns: dict[int, tuple[ViewBlock, int]] = {}
    for block in node_blocks:
        columns |= {value_position(column): (block, i) for i, column in enumerate(block.columns)}
    for block, variables in looked_up.items():
        columns |= {variable: (block, i) for variable, i in variables.items()}
    summed = frozenset(block for block, _ in columns.values())
    if space.widths(columns)[-1] + sum(block.width or 0 for block in summed) > MAX_AGGREGATES:
        return None
    return PowerView(
        children,
        frozenset([*keys, *(block.field for block in node_blocks if block.field)]),
        frozenset(block for block in looked_up if block.levels),
        summed,
        columns=columns,
        monomials=space.powers(tuple(columns)).monomials,
    )


def _read_rows(projection: Projection, context: ScanContext, reason: str) -> NodeScan:
    return replace(scans.read_rows(projection, context.connections), reason=reason)


def _compute_view(
    view: PowerView, projection: Projection, shifts: dict[int, float], context: ScanContext
) -> NodeScan:
    if not projection.node.once:
        # The SQL takes a missing shift to be 0, so any other branch of a union must do the same.
        for column in projection.numbers:
            shifts.setdefault(column, 0.0)
    return scans.compute_views([view], projection, shifts, context.connections, PowerSql)[0]

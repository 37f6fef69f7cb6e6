"""Compute an expression that reads several nodes at the one whose row determines the others.

In `sales.units * items.price`, a sale has one item, so the node of `sales` can LEFT JOIN `items`
for this expression alone. The other features of `items` are still summed at their own node.

That extra LEFT JOIN is a *lookup*, and the node that makes it is the *host*. A *node* is one
relation of the join tree, or several that PostgreSQL joins.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from joinfit.planner.bind.query import Source
from joinfit.planner.tree.node import Node

UniquenessTest = Callable[[Node, tuple[int, ...]], bool]


class _LookupStep(NamedTuple):
    """The last step on the way to a node: the node before it, and the variables between them."""

    previous: Node
    variables: tuple[int, ...]


def host_with_lookups(
    needed: Collection[Node], nodes: list[Node], is_unique: UniquenessTest
) -> Node | None:
    """Find a node that reaches all of `needed` through unique keys, and add the lookups to it."""
    for host in sorted(nodes, key=lambda node: (node not in needed, node.rows)):
        steps = _reachable(host, nodes, is_unique)
        if all(node is host or node in steps for node in needed):
            for node in needed:
                _add_lookup(host, node, steps)
            return host
    return None


def _reachable(host: Node, nodes: list[Node], is_unique: UniquenessTest) -> dict[Node, _LookupStep]:
    """Find the nodes of which a row of `host` meets one row at most, breadth first."""
    steps: dict[Node, _LookupStep] = {}
    queue = [host]
    for near in queue:
        for far in nodes:
            if far is host or far in steps or len(far.sources) > 1 or far.once:
                continue
            if far.shards and far.rows > host.rows:
                continue  # finding out whether its keys are unique would gather them all
            variables = far.shared_variables(near)
            if far.outer:
                variables = far.outer_key if far.anchor is near else ()
            if variables and near.anchor is not far and is_unique(far, variables):
                steps[far] = _LookupStep(near, variables)
                queue.append(far)
    return steps


def _add_lookup(host: Node, node: Node, steps: dict[Node, _LookupStep]) -> None:
    """Have `host` look up a node, after the nodes on the way to it."""
    source = node.sources[0]
    if node is host or any(lookup.relations == source.relations for lookup in host.lookups):
        return
    previous, variables = steps[node]
    _add_lookup(host, previous, steps)
    filters = node.match if node.outer else [f for f in node.filters if f.aliases <= node.aliases]
    # A lookup is a LEFT JOIN even where the query's join is inner. A row that finds nothing is
    # dropped later, when its key is missing from the sums that this node sends to its parent.
    on = previous.join_conditions(node, variables) + filters
    host.lookups.append(Source(source.text, source.relations, on, source.reason))

"""Evaluating an expression over several relations at the one whose row determines the others.

That relation looks the others up for this expression alone. Their own features stay factorised.
"""

from collections.abc import Callable, Collection

from joinfit.planner.bind.query import Source
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node

IsUnique = Callable[[Node, tuple[int, ...]], bool]


def host_with_lookups(wanted: Collection[Node], nodes: list[Node], unique: IsUnique) -> Node | None:
    """A node that reaches all of `wanted` through unique keys, with the lookups added to it."""
    for host in sorted(nodes, key=lambda node: (node not in wanted, node.rows)):
        steps = _reach(host, nodes, unique)
        if all(node is host or node in steps for node in wanted):
            for node in wanted:
                _look_up(host, node, steps)
            return host
    return None


def _reach(
    host: Node, nodes: list[Node], unique: IsUnique
) -> dict[Node, tuple[Node, tuple[int, ...]]]:
    """For each node of which a row of `host` meets one row at most: the step that leads to it."""
    steps: dict[Node, tuple[Node, tuple[int, ...]]] = {}
    frontier = [host]
    for near in frontier:
        for far in nodes:
            if far is host or far in steps or len(far.sources) > 1 or far.once:
                continue
            if far.shards and far.rows > host.rows:
                continue  # finding out whether its keys are unique would gather them all
            shared = tuple(v for v in sorted(far.keys) if v in near.keys)
            if far.outer:
                shared = far.outer_key if far.anchor is near else ()
            if shared and near.anchor is not far and unique(far, shared):
                steps[far] = (near, shared)
                frontier.append(far)
    return steps


def _look_up(host: Node, node: Node, steps: dict[Node, tuple[Node, tuple[int, ...]]]) -> None:
    source = node.sources[0]
    if node is host or any(lookup.relations == source.relations for lookup in host.lookups):
        return
    near, shared = steps[node]
    _look_up(host, near, steps)
    # LEFT, even for an inner join: a row that finds nothing is dropped where the sums are joined.
    on = [SqlText.of(near.keys[v].text.wrapped(), "=", node.keys[v].text.wrapped()) for v in shared]
    own = node.match if node.outer else [f for f in node.filters if f.aliases <= node.aliases]
    host.lookups.append(Source(source.text, source.relations, on + own, source.reason))

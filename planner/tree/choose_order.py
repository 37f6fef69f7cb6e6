"""Choose the variable order whose join tree is cheapest to evaluate.

The root is the only node that is never held in memory, so the choice is mostly that of the root.

`variable_order.py` defines the order. It is found by the GYO (Graham, Yu and Özsoyoğlu) reduction,
which keeps removing an *ear*: a node whose shared join keys all lie in one other node. The join is
acyclic if only the root remains.
"""

from itertools import combinations

from joinfit.planner.bind.query import all_of, from_clause
from joinfit.planner.probes import ServerProbes
from joinfit.planner.tree.join_graph import JoinGraph
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.variable_order import VariableOrder

_ROOTS_TRIED = 4
# A node with keys of its own besides its parent's hardly shrinks when it is grouped by them all.
_SECOND_FACT_TABLE_COST = 5


def choose_order(graph: JoinGraph, server: ServerProbes) -> VariableOrder:
    """Try the largest nodes as the root, and return the order that sends the fewest rows.

    A cyclic graph has no such order. Then this raises MergeNeeded for two nodes of a cycle.
    """
    orders: list[VariableOrder] = []
    cyclic_core = graph.nodes
    for root in sorted(graph.nodes, key=lambda node: -node.rows):
        if root.outer or len(orders) == _ROOTS_TRIED:
            continue
        ears = _remove_ears(graph.nodes, root)
        remaining = [node for node in graph.nodes if node not in ears]
        if remaining == [root]:
            orders.append(VariableOrder(graph.nodes, top_down=[root, *reversed(ears)]))
        cyclic_core = min(cyclic_core, remaining, key=len)
    if not orders:
        raise graph.merge(_cheapest_pair(cyclic_core, server), "the join has a cycle")
    return min(orders, key=_rows_sent)


def _remove_ears(nodes: list[Node], root: Node) -> list[Node]:
    """Run the GYO reduction, smallest node first, and list the nodes in the order of removal."""
    ears: list[Node] = []
    remaining = sorted(nodes, key=lambda node: (node is not root, -node.rows))
    while ear := next((n for n in reversed(remaining[1:]) if _is_ear(n, remaining)), None):
        ears.append(ear)
        remaining.remove(ear)
    return ears


def _is_ear(node: Node, nodes: list[Node]) -> bool:
    """Say whether one other node has all the variables that this node shares with the rest.

    The side that a LEFT JOIN pads must also end up directly below the side that it keeps.
    """
    others = [other for other in nodes if other is not node]
    if any(other.anchor is node for other in others):
        return False
    shared = {variable for variable in node.keys if any(variable in o.keys for o in others)}
    if node.outer:
        return shared == set(node.outer_key)
    return any(shared <= other.keys.keys() for other in others)


def _rows_sent(order: VariableOrder) -> float:
    """Estimate the rows that reach the client. All but the root's do, as rows or as groups."""
    total = 0.0
    for node in order.nodes:
        if node is order.root:
            continue
        key = order.key(node)
        if len(key) == len(node.keys) or node.unique_on(key):
            total += node.rows
        else:
            total += node.rows * _SECOND_FACT_TABLE_COST
    return total


def _cheapest_pair(cycle: list[Node], server: ServerProbes) -> tuple[Node, Node]:
    """Return the two neighbours in a cycle whose join is expected to have the fewest rows."""
    pairs = [(a, b) for a, b in combinations(cycle, 2) if a.shared_variables(b)]
    joins = []
    for a, b in pairs:
        conditions = a.join_conditions(b, a.shared_variables(b)) + a.conditions + b.conditions
        tables = f"{from_clause(a.sources).sql}, {from_clause(b.sources).sql}"
        joins.append(f"SELECT FROM {tables} WHERE {all_of(conditions).sql}")
    sizes = server.estimate_rows(joins)
    return pairs[sizes.index(min(sizes))]

"""Rooting the join graph as the tree that is cheapest to evaluate."""

from itertools import combinations

from joinfit.planner.bind.query import all_of, from_clause
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes
from joinfit.planner.tree.join_graph import JoinGraph
from joinfit.planner.tree.node import Node

Edges = dict[Node, tuple[Node, tuple[int, ...]]]  # a node's parent, and the variables they share

_ROOTS_TRIED = 4
_SECOND_FACT_TABLE = 5  # below the root, rows with several keys hardly shrink when grouped


def root_tree(graph: JoinGraph, server: ServerProbes) -> Node:
    """The root, with `children` and `key` set throughout. A cyclic graph raises Merge."""
    trees: list[tuple[Node, Edges]] = []
    core = graph.nodes
    for root in sorted(graph.nodes, key=lambda node: -node.rows):
        if not root.outer and len(trees) < _ROOTS_TRIED:
            edges = _remove_ears(graph.nodes, root)
            if len(edges) == len(graph.nodes) - 1:
                trees.append((root, edges))
            core = min(core, [node for node in graph.nodes if node not in edges], key=len)
    if not trees:
        raise graph.merge(_cheapest_pair(core, server), "the join has a cycle")
    root, edges = min(trees, key=lambda tree: _shipped(tree[1]))
    for node in graph.nodes:
        if node is not root:
            parent, node.key = edges[node]
            parent.children.append(node)
    return root


def _remove_ears(nodes: list[Node], root: Node) -> Edges:
    """GYO reduction: hang each node from one that has all the variables it still shares."""
    edges: Edges = {}
    left = sorted(nodes, key=lambda node: (node is not root, -node.rows))
    while True:
        for node in reversed(left[1:]):
            others = [other for other in left if other is not node]
            shared = tuple(v for v in sorted(node.keys) if any(v in o.keys for o in others))
            if node.anchor is not None:
                parents = [node.anchor] if shared == node.outer_key else []
            else:
                parents = [other for other in others if all(v in other.keys for v in shared)]
            if parents and not any(other.anchor is node for other in others):
                edges[node] = (parents[0], shared)
                left = others
                break
        else:
            return edges


def _shipped(edges: Edges) -> float:
    """The rows that reach the client, as all but the root's do in some form."""
    return sum(
        node.rows * (1 if len(key) == len(node.keys) or node.unique_on(key) else _SECOND_FACT_TABLE)
        for node, (_, key) in edges.items()
    )


def _cheapest_pair(core: list[Node], server: ServerProbes) -> tuple[Node, Node]:
    """The two nodes of a cycle whose join is expected to have the fewest rows."""
    pairs = [(a, b) for a, b in combinations(core, 2) if a.keys.keys() & b.keys.keys()]
    queries = []
    for a, b in pairs:
        equal = [
            SqlText.of(a.keys[v].text.wrapped(), "=", b.keys[v].text.wrapped())
            for v in a.keys.keys() & b.keys.keys()
        ]
        sides = f"{from_clause(a.sources).sql}, {from_clause(b.sources).sql}"
        queries.append(
            f"SELECT FROM {sides} WHERE {all_of(equal + a.conditions + b.conditions).sql}"
        )
    sizes = server.estimate_rows(queries)
    return pairs[sizes.index(min(sizes))]

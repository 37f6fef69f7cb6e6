"""The rules that merge a child into its parent because the child is large.

A child and its parent are nodes of the join tree. Merging them has PostgreSQL join their rows.
Otherwise the client holds the child's *message*, which is its sums for each join key.
"""

from joinfit.planner.tree.join_graph import JoinGraph
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.node_facts import NodeFacts
from joinfit.planner.tree.sum_request import SumRequest

_LARGE_REFERENCE = 100_000  # rows
_HELD_SHARE = 0.5  # of memory_limit, for all the nodes below the root


def join_reference_tables_on_workers(graph: JoinGraph, root: Node, facts: NodeFacts) -> None:
    """Have Citus's workers join a large reference table, of which each has a copy already.

    The alternative is to send its message to every shard of the root.
    """
    is_distributed = any(s.stored and s.stored.distributed_by for s in root.sources)
    if root.once or not is_distributed:
        return
    for child in root.children:
        table = child.sources[0].stored
        if not (table and table.reference) or child.once or not child.unique_on(child.key):
            continue
        values_sent = child.rows * len(child.values) * root.shards
        if child.rows > _LARGE_REFERENCE and values_sent > root.rows:
            facts.limit_rows(root.aliases | child.aliases, root.rows)
            raise graph.merge([root, child], f"every worker has {child.name}")


def fit_in_memory(graph: JoinGraph, request: SumRequest, facts: NodeFacts) -> None:
    """Relieve the client of the largest nodes below the root, until it can hold the rest.

    A node that has each key once is joined to its parent. Any other is grouped by PostgreSQL if
    that is allowed, because joining it would multiply its parent's rows.
    """
    parents = {child: parent for parent in graph.nodes for child in parent.children}
    excess = sum(node.bytes for node in parents) - request.memory_limit * _HELD_SHARE
    for node in sorted(parents, key=lambda node: -node.bytes):
        if excess <= 0:
            return
        reason = f"{node.name} would not fit in memory_limit"
        if node.is_summary or (node.key and not node.once and facts.is_unique(node, node.key)):
            raise graph.merge([parents[node], node], reason)
        if not request.may_group_large_nodes:
            raise graph.merge([parents[node], node], reason, multiplies_rows=True)
        node.oversized = True
        excess -= node.bytes

"""Choose how each node of a join tree is evaluated, by its measured cost.

While the tree is planned, `measure` samples its nodes and `reduce` adds semi-joins. The engine
calls `placement` later, node by node, once it knows the exact sizes of the children's messages.
That weighs `views` by their `cost`, and returns the `scans` to run.

A child's *message* is the sums over its subtree, for each value of the key that joins it to its
parent. A *view* is one GROUP BY that PostgreSQL computes over a node's rows.
"""

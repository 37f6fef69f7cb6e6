"""The planner turns a SELECT into join trees, and the nodes of those trees into SQL.

`plan.py` lists the passes that build the trees. `physical/` and `emit/` then choose and write each
node's SQL, which the engine runs. The planner has no connection: `probes.py` has all that it asks.

A *node* is one relation of the query, or several that PostgreSQL joins. A *join tree* arranges the
nodes so that each can be summed by the key that it shares with its parent, and the join's rows are
never listed. `tree/variable_order.py` has an example.
"""

"""The planner turns a SELECT into join trees, and the nodes of those trees into SQL.

`plan.py` lists the passes that build the trees. `physical/` and `emit/` then choose and write each
node's SQL, which the engine runs. The planner has no connection: `probes.py` has all that it asks.
"""

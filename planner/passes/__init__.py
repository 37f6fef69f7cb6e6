"""The planner's passes, one to a file. `plan.py` runs them in order on a `state.PlanState`.

A pass works on each *branch*: one SELECT of a UNION ALL, or the whole of any other query.
"""

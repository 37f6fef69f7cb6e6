"""The planner's passes, one to a file. `plan.py` runs them in order on a `state.PlanState`."""

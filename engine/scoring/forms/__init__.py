"""The forms that a fitted table model takes. Each folder has all the ways to evaluate one."""

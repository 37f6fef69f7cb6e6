"""Writing a plan as SQL, and as text for people.

`projection` selects a node's rows, and `view_sql` and `powers` group them. `explain` shows it all.
"""

"""Write a plan as SQL, and as text for people.

`projection` selects the rows of one node of the join tree, and `view_sql` and `powers` write the
GROUP BY queries over those rows. `explain` describes the whole plan.
"""

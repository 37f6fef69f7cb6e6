"""Building the variable order and the join tree of a query."""

"""From one flat query to its variable order, and the join tree that follows from that order.

`factorise.py` is the entry point. It builds a `join_graph`, calls `choose_order`, has `placer`
give each expression to a node, and applies the `size_rules`. Any of those may ask for some
relations to be merged into one node, and then the work starts again.
"""

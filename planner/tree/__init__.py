"""Turn one flat query into its variable order, and the join tree that follows from that order.

`factorise.py` is the entry point. It builds a `join_graph`, calls `choose_order`, has `placer`
give each expression to a node, and applies the `size_rules`. Any of those may ask for some
relations to be merged into one node, and then the work starts again.

A *node* is one relation, or several that PostgreSQL joins. `variable_order.py` defines the order
and the tree, with an example.
"""

"""Choosing how each node of a join tree is evaluated, by its measured cost."""

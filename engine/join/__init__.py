"""Finishing the sums over a join tree, from whatever PostgreSQL sent: views, or rows."""

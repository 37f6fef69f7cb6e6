"""Draw uniform batches of a join's rows, for any model that learns from batches.

This is `Database.sample`. The join is read once in factorised form (`population.py`), and rows are
then drawn from that without the database (`dataset.py`), as columns or as tensors (`encoding.py`).

*Factorised* means that each relation's rows are kept once, with links between the rows that join.
"""

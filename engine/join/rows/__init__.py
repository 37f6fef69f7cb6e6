"""The rows sink, which keeps a join's rows for models that make many passes over them.

The rows stay normalised: a dimension's features are stored once, and referred to by row number.
The scan gives a tree of `Factor`s, which is linear in the size of the tables however large the join
is. That is then cut into `Chunk`s, which list the join's rows or else a sample of them. The entry
points are in `read.py`.
"""

"""Uniform rows of a join, for any model that learns from batches."""

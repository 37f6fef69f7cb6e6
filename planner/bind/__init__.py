"""Binding the names of a query to tables and columns, and flattening it into one join."""

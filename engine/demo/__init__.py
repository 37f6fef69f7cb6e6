"""The demo: real tables, and a job that trains on a join and on a graph."""

"""The demo: real tables, and a job that trains models on their join and on a graph."""

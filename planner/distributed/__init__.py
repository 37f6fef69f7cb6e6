"""Plan for tables that are spread over several servers, by postgres_fdw or by Citus.

The aim is that the shards compute each view, so that only groups reach the coordinator, which is
the server that joinfit is connected to. A table whose rows must come there instead is "gathered".

A *view* here is not an SQL view, but one GROUP BY that sums features (see `physical/views.py`).
"""

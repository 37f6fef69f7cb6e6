"""Planning for tables that are spread over several servers, by postgres_fdw or by Citus.

The aim is that the shards compute each view, so that only groups reach the coordinator, which is
the server that joinfit is connected to. A table whose rows must come there instead is "gathered".
"""

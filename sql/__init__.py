"""Everything that talks to PostgreSQL. Nothing here knows about models.

A `Session` holds the user's one connection. `read_snapshot` runs a reader inside one read-only
transaction on it, and gives that reader a `Snapshot`, which can send several statements in a round
trip or share them out over extra connections. `Catalog` answers the planner's questions through a
snapshot, and `Packing` moves many rows as a few byte strings. `schema/` holds the source of the SQL
functions that users call.
"""

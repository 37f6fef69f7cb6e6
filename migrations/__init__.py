"""Alembic revisions of the registry's tables. Its functions, views and policies are in sql/schema/.

The revisions are numbered, so that a client can tell a newer one. A released one is never edited.
"""

BASELINE = "0008"
HEAD = "0010"

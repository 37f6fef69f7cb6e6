"""Alembic revisions of the joinfit schema. They are numbered, so a client can tell a newer one."""

HEAD = "0008"

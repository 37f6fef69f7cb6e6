"""Alembic revisions of the joinfit schema."""

"""Talking to PostgreSQL: sessions, snapshots, the catalog, and bulk reads."""

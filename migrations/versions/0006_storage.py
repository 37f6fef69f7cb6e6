"""Stored forms that are quick to write and to read."""

from joinfit.migrations.script import emit

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    emit("0006_weights.sql", "0006_vertices.sql", "0006_search.sql")

"""Weights in blocks."""

from joinfit.migrations.script import emit

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    emit("0005_weights.sql")

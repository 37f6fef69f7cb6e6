"""Faster scoring in SQL."""

from joinfit.migrations.script import emit

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    emit("0007_features.sql", "0007_forests.sql", "0007_scoring.sql")

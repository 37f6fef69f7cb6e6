"""Scoring table models in SQL."""

from joinfit.migrations.script import emit

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    emit("0003_scorers.sql", "0003_features.sql", "0003_scoring.sql")

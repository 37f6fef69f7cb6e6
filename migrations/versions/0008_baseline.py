"""The first released tables."""

from joinfit.migrations.script import emit

revision = "0008"
down_revision = None


def upgrade() -> None:
    emit("0008_baseline.sql")

"""Faster scoring in SQL."""

from joinfit.migrations.script import emit

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    emit()

"""Privileges."""

from joinfit.migrations.script import emit

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    emit()

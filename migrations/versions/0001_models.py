"""Models and their versions, each private to its owner."""

from joinfit.migrations.script import emit

revision = "0001"
down_revision = None


def upgrade() -> None:
    emit("0001_models.sql")

"""Private names for the internal functions, and no columns that nothing reads."""

from joinfit.migrations.script import emit

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    emit("0009_private_names.sql")

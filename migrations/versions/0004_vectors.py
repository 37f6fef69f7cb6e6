"""Reading graph models in SQL."""

from joinfit.migrations.script import emit

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    emit("0004_parts.sql", "0004_search.sql", "0004_labels.sql", "0004_vectors.sql")

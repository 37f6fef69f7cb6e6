"""What a shared model withholds, and the embeddings that a table model was trained on."""

from joinfit.migrations.script import emit

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    emit("0008_sharing.sql", "0008_embeddings.sql")

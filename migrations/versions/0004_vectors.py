"""Reading graph models in SQL."""

from pathlib import Path

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for part in ("parts", "search", "labels", "vectors"):
        script = Path(__file__).with_name(f"{revision}_{part}.sql")
        op.get_context().impl.static_output(script.read_text())

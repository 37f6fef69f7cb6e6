"""Scoring table models in SQL."""

from pathlib import Path

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for part in ("scorers", "features", "scoring"):
        op.get_context().impl.static_output(
            Path(__file__).with_name(f"0003_{part}.sql").read_text()
        )

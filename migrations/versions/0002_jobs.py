"""Jobs, sharing, and the versions of a model."""

from pathlib import Path

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for part in ("sharing", "jobs", "leases", "versions"):
        script = Path(__file__).with_name(f"{revision}_{part}.sql")
        op.get_context().impl.static_output(script.read_text())

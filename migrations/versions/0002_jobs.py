"""Jobs, sharing, and the versions of a model."""

from joinfit.migrations.script import emit

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    emit("0002_sharing.sql", "0002_jobs.sql", "0002_leases.sql", "0002_versions.sql")

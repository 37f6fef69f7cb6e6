"""Retraining jobs, versions that were held back, and fingerprints that are given in training."""

from joinfit.migrations.script import emit

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    emit("0010_retraining.sql")

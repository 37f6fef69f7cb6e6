"""The SQL that brings the schema up to date."""

import io
from pathlib import Path

from alembic import command, op
from alembic.config import Config


def upgrade_sql(revision: str | None) -> str:
    """Every statement after `revision`. With none, every statement after CREATE SCHEMA."""
    output = io.StringIO()
    config = Config(output_buffer=output)
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, f"{revision or 'base'}:head", sql=True)
    return output.getvalue()


def emit(*names: str) -> None:
    """For a revision's `upgrade`: add these files of SQL, from beside it, to the script."""
    for name in names:
        file = Path(__file__).parent / "versions" / name
        op.get_context().impl.static_output(file.read_text(encoding="utf-8"))

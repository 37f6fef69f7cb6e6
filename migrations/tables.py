"""The registry's tables at the latest revision. A test replays the revisions and compares."""

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql as pg

metadata = sa.MetaData(schema="joinfit")

# A name belongs to a role, so one role's models neither block nor reveal another's.
model = sa.Table(
    "model",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(always=True), primary_key=True),
    sa.Column("owner", sa.Text, nullable=False, server_default=sa.text("CURRENT_USER")),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("current_version", sa.Integer, nullable=False, server_default="1"),
    sa.Column("last_version", sa.Integer, nullable=False, server_default="1"),
    sa.Column("shared_with", pg.ARRAY(sa.Text), nullable=False, server_default="{}"),
    sa.UniqueConstraint("name", "owner"),
)

# A version is written once and never changed. Its documents are json, which unlike jsonb keeps
# the order of keys and the spelling of numbers.
model_version = sa.Table(
    "model_version",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(always=True), primary_key=True),
    sa.Column("model_id", sa.ForeignKey(model.c.id, ondelete="CASCADE"), nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("format", sa.SmallInteger, nullable=False),
    sa.Column(
        "created_at", pg.TIMESTAMP(timezone=True), nullable=False, server_default=sa.func.now()
    ),
    *(
        sa.Column(name, sa.Text, nullable=False)
        for name in ("search_path", "time_zone", "model_type", "query", "plan")
    ),
    *(
        sa.Column(name, pg.JSON, nullable=False)
        for name in ("options", "parameters", "metrics", "counts", "notices", "timings")
    ),
    sa.UniqueConstraint("model_id", "version"),
)

# The next three can have millions of rows for a version. A foreign key would be checked row by
# row, so they have none: a trigger on model_version deletes their rows with it.

model_weight = sa.Table(
    "model_weight",
    metadata,
    sa.Column("version_id", sa.BigInteger, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("weight", sa.Double, nullable=False),
    sa.Column("feature", sa.Text, nullable=False),
    sa.Column("category", sa.Text),
)

model_vertex = sa.Table(
    "model_vertex",
    metadata,
    sa.Column("version_id", sa.BigInteger, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("vertex", sa.Text, nullable=False),
    sa.Column("side", sa.Text),
    sa.Column("embedding", pg.ARRAY(sa.REAL), nullable=False),
    sa.Index("model_vertex_by_id", "vertex", postgresql_using="hash"),
)

# An array's bytes in row-major order, cut into chunks. dtype is NumPy's, such as <f8.
model_array = sa.Table(
    "model_array",
    metadata,
    sa.Column("version_id", sa.BigInteger, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("dtype", sa.Text, nullable=False),
    sa.Column("shape", pg.ARRAY(sa.BigInteger), nullable=False),
    sa.Column("chunk", sa.LargeBinary, nullable=False),
)

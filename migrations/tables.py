"""The registry's tables at the latest revision. A test replays the revisions and compares."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql as pg

metadata = sa.MetaData(schema="joinfit")


def _time(name: str, **more: Any) -> sa.Column[Any]:
    return sa.Column(name, pg.TIMESTAMP(timezone=True), **more)


def _filled(name: str, kind: Any, default: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=default)


def _version_key() -> sa.Column[int]:
    key = sa.ForeignKey(model_version.c.id, ondelete="CASCADE")
    return sa.Column("version_id", key, primary_key=True)


# A name belongs to a role, so one role's models neither block nor reveal another's.
model = sa.Table(
    "model",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(always=True), primary_key=True),
    _filled("owner", sa.Text, sa.text("CURRENT_USER")),
    sa.Column("name", sa.Text, nullable=False),
    _filled("current_version", sa.Integer, "1"),
    _filled("last_version", sa.Integer, "1"),
    _filled("shared_with", pg.ARRAY(sa.Text), "{}"),
    _filled("shared_whole", pg.ARRAY(sa.Text), "{}"),  # those of them from whom nothing is withheld
    _filled("held_back", pg.ARRAY(sa.Integer), "{}"),  # versions that `retrain` did not promote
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
    _time("created_at", nullable=False, server_default=sa.func.now()),
    *(
        sa.Column(name, sa.Text, nullable=False)
        for name in ("search_path", "time_zone", "model_type", "query", "plan")
    ),
    *(
        sa.Column(name, pg.JSON, nullable=False)
        for name in ("options", "parameters", "metrics", "counts", "notices", "timings")
    ),
    sa.Column("fingerprint", sa.Text),  # a copy of the parameter, for SQL to check quickly
    sa.UniqueConstraint("model_id", "version"),
)

# A trigger moves these out of a new version's row, which more roles may read.
model_source = sa.Table(
    "model_source",
    metadata,
    sa.Column(
        "version_id",
        sa.ForeignKey(
            model_version.c.id, ondelete="CASCADE", deferrable=True, initially="DEFERRED"
        ),
        primary_key=True,
    ),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("query", "plan")),
    sa.Column("options", pg.JSON, nullable=False),
)

# The next three can have very many rows for a version. A foreign key would be checked row by
# row, so they have none: a trigger on model_version deletes their rows with it.

# The view model_weight has a row for each of these weights, which are big-endian float8s. Texts
# are packed as in engine/texts.py. engine/registry/weights.py explains the rest.
model_weight_block = sa.Table(
    "model_weight_block",
    metadata,
    sa.Column("version_id", sa.BigInteger, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("features", "categories")),
    *(sa.Column(name, sa.LargeBinary) for name in ("weights", "first")),
    *(sa.Column(name, sa.Integer) for name in ("number", "width")),
    sa.Column("reals", pg.ARRAY(sa.Double)),
    sa.Index(
        "model_weight_block_by_key",
        *("version_id", "number", "first"),
        postgresql_where=sa.text("number IS NOT NULL"),
    ),
)

model_vertex = sa.Table(
    "model_vertex",
    metadata,
    sa.Column("version_id", sa.BigInteger, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("vertex", sa.Text, nullable=False),
    sa.Column("side", sa.Text),
    sa.Column("embedding", pg.ARRAY(sa.REAL), nullable=False),
    sa.Column("length", sa.Double),
    # A node_classifier's, for a vertex that had none: places among its labels, from 1.
    sa.Column("labels", pg.ARRAY(sa.Integer)),
    sa.Column("chances", pg.ARRAY(sa.REAL)),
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


job = sa.Table(
    "job",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(always=True), primary_key=True),
    _filled("key", sa.Uuid, sa.func.gen_random_uuid()),  # names its checkpoints, in any database
    # What was submitted. A worker that runs the job has logged in as its owner.
    *(
        sa.Column(name, sa.Text, nullable=False)
        for name in ("owner", "statement", "search_path", "time_zone")
    ),
    _filled("submitter", sa.Text, sa.text("CURRENT_USER")),
    _filled("submitter_login", sa.Text, sa.text("joinfit._submitter_login()")),
    _filled("date_style", sa.Text, sa.text("current_setting('DateStyle')")),
    _filled("idempotent", sa.Boolean, sa.false()),
    _filled("is_retraining", sa.Boolean, sa.false()),
    _filled("max_attempts", sa.Integer, "3"),
    _time("submitted_at", nullable=False, server_default=sa.func.now()),
    # How far it has come.
    _filled("status", sa.Text, "queued"),
    _filled("attempts", sa.Integer, "0"),
    _filled("statements_done", sa.Integer, "0"),
    sa.Column("unrepeatable_line", sa.Integer),  # of SQL that has begun and must not run twice
    _filled("models", pg.ARRAY(sa.Text), "{}"),
    _filled("output", sa.Text, ""),
    *(sa.Column(name, sa.Text) for name in ("progress", "error", "worker")),
    _time("due_at", nullable=False, server_default=sa.func.now()),  # a retry waits until then
    _time("started_at"),
    _time("finished_at"),
    # The attempt under way: its token's hash, and the backends of the worker and of the job.
    sa.Column("lease", sa.LargeBinary),
    _time("lease_ends_at"),
    sa.Column("worker_pid", sa.Integer),
    sa.Column("backend_pid", sa.Integer),
    sa.Index("job_queued", "owner", "id", postgresql_where=sa.text("status = 'queued'")),
    sa.Index("job_leased", "owner", postgresql_where=sa.text("lease IS NOT NULL")),
)

# What joinfit.predict reads. engine/scoring/sql/scorer_rows.py derives both from a record.


model_scorer = sa.Table(
    "model_scorer",
    metadata,
    _version_key(),
    sa.Column("link", sa.Text, nullable=False),
    sa.Column("classes", pg.ARRAY(sa.Text)),
    sa.Column("positive", sa.Integer),
    sa.Column("cut", sa.Double),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("outputs", "numbers", "key_pages")),
    *(sa.Column(name, pg.ARRAY(sa.Text), nullable=False) for name in ("columns", "kinds", "keys")),
    *(sa.Column(name, pg.ARRAY(sa.Integer), nullable=False) for name in ("lengths", "starts")),
    sa.Column("reals", pg.ARRAY(sa.Double), nullable=False),
    sa.Column("embeddings", pg.JSON),  # the fingerprints of those that it was trained on
    sa.Column("settings", pg.JSON),  # by column: the settings that its meaning depends on
    # The rest are a polynomial's or a forest's.
    sa.Column("squared", sa.Boolean),
    *(sa.Column(name, pg.ARRAY(sa.Double)) for name in ("fills", "centres", "base")),
    *(
        sa.Column(name, pg.ARRAY(sa.Integer))
        for name in ("term_categories", "term_ends", "targets", "factors", "top_pages")
    ),
)

model_page = sa.Table(
    "model_page",
    metadata,
    _version_key(),
    sa.Column("page", sa.Integer, primary_key=True),
    sa.Column("reals", pg.ARRAY(sa.Double), nullable=False),
    sa.Column("bounds", pg.ARRAY(sa.Double)),
    sa.Column("tree", sa.Integer),
    *(sa.Column(name, pg.ARRAY(sa.Integer)) for name in ("roots", "features", "children")),
    sa.Column("tests", pg.ARRAY(sa.Double)),
)

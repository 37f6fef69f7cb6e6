"""A SQLAlchemy select() gives the rows that SQLAlchemy itself would fetch."""

import datetime
import enum
import uuid
from decimal import Decimal

import psycopg
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from joinfit.errors import QueryError
from joinfit.sql.select import one_select

pytestmark = pytest.mark.usefixtures("toy_model_types")

VALUES = [
    *("O'Hare", "back\\slash", "\\'; SELECT 1; --", "100% :x %s %(y)s $1", "", "Zürich 🚀"),
    *(-(2**31), 2**63 - 1, 0.1, -1e-300, float("inf"), Decimal("-1.10"), True, b"\0'\\"),
    datetime.date(2020, 1, 2),
    datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC),
    datetime.timedelta(days=-1, seconds=5),
    uuid.UUID(int=5),
]


class Size(enum.Enum):
    small = 1


def test_values_arrive_as_they_would_if_bound(dsn, pg):
    pg.execute("""CREATE TYPE size AS ENUM ('small');
        CREATE TABLE "a%b" AS SELECT generate_series(1, 9) AS "Y", 'small'::size AS size""")
    t = sa.table("a%b", sa.column("Y", sa.Integer), sa.column("size", sa.Enum(Size)))
    queries = [
        *(sa.select(sa.literal(value)) for value in VALUES),
        sa.select(sa.literal({"a'": [1]}, postgresql.JSONB)["a'"].astext),
        sa.select(sa.literal(["a'", None], sa.ARRAY(sa.Text))),
        sa.select(t.c.Y % 4, t.c.Y - -1, t.c.Y / 2).where(
            t.c.Y.in_([2, 7]), t.c.size == Size.small
        ),
        sa.select(t.c.Y).where(t.c.Y.not_in([]), sa.cast(t.c.Y, sa.Text).like("%")).limit(2),
        sa.union_all(sa.select(t.c.Y), sa.select(sa.null())),
        sa.text("SELECT :a || '%'").bindparams(a="it's"),
    ]
    engine = sa.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(dsn), poolclass=sa.NullPool
    )
    with engine.connect() as connection:
        for query in queries:
            bound = connection.execute(query).cursor.fetchall()
            assert pg.execute(one_select(query).encode()).fetchall() == bound


def test_a_select_is_trained_on_and_stored_as_text(db):
    query = sa.select(sa.literal(7).label("y"))
    assert db.train("m", query, model_type="mean", extra=query).mean == 7
    assert db.execute(db.versions("m")[0].statement).mean == 7


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (sa.select(sa.bindparam("x", type_=sa.Integer)), "value is required"),
        (sa.select(sa.literal(object())), "cannot be written as SQL"),
        (sa.select(sa.literal("\0")), "cannot be written as SQL"),
        (sa.delete(sa.table("t")), "not Delete"),
    ],
)
def test_what_is_not_a_whole_select_is_refused(query, message):
    with pytest.raises(QueryError, match=message):
        one_select(query)

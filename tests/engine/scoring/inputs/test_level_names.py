"""A level is found by every route, in any session; or else the route says why not."""

import pandas as pd
import psycopg
import pytest

from joinfit.errors import DataError, QueryError

WANTED = pytest.approx([10, 20, 30, 40, 0], abs=1e-3)
ROWS = "SELECT c FROM t ORDER BY id LIMIT 5"


@pytest.fixture(scope="module")
def dsn(new_database):
    return new_database()


def train(db, level, model_type="linear_reg"):
    db.execute(
        f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT id, {level} AS c, k * 10.0 AS y"
        " FROM (SELECT id, id % 5 AS k FROM generate_series(1, 400) id) s"
    )
    options = {"label": "y", "categorical": ["c"], "l2_reg": 1e-9, "replace": True}
    return db.train("m", "SELECT c, y FROM t", model_type=model_type, **options)


def routes(db, model, rows=ROWS):
    def first_column(sql):
        return [row[0] for row in db.execute(sql)]

    def into():
        model.predict_into("scores", rows, "replace")
        return first_column("SELECT prediction FROM scores")

    return {
        "query": lambda: model.predict(rows),
        "into": into,
        "to_sql": lambda: first_column(model.to_sql(rows)),
        "function": lambda: first_column(f"SELECT joinfit.predict('m', t.*) FROM ({rows}) t"),
        "frame": lambda: model.predict(db.execute(rows).to_pandas()),
    }


@pytest.mark.parametrize("model_type", ["linear_reg", "decision_tree"])
@pytest.mark.parametrize(
    ("level", "setting"),
    [
        ("'é' || k", "client_encoding = LATIN1"),
        ("int4send(k)", "bytea_output = escape"),
        ("'10.0.0.0'::inet + k", "jit = off"),
        ("CASE WHEN k > 0 THEN 1234567890123456789 + k END", "jit = off"),
    ],
)
def test_no_setting_changes_a_level(db, level, setting, model_type):
    for training, scoring in ((f"SET {setting}", "RESET ALL"), ("RESET ALL", f"SET {setting}")):
        db.execute(training)
        model = train(db, level, model_type)
        db.execute(scoring)
        for name, route in routes(db, model).items():
            assert route() == WANTED, name


def test_a_script_stays_utf8_after_it_sets_another_encoding(db, pg):
    db.execute("SET client_encoding = LATIN1; CREATE TABLE said AS SELECT 'é🚀' AS c")
    assert pg.execute("TABLE said").fetchall() == db.execute("TABLE said") == [("é🚀",)]


@pytest.mark.parametrize("model_type", ["linear_reg", "decision_tree"])
def test_floats_keep_their_digits(db, pg, model_type):
    db.execute("SET extra_float_digits = 0")
    model = train(db, "(k + 1) / 7::float8", model_type)
    found = routes(db, model)
    assert [found[name]() for name in ("query", "into", "function")] == [WANTED] * 3
    assert [score for (score,) in pg.execute(model.to_sql(ROWS).encode())] == WANTED
    pg.execute("SET extra_float_digits = 0")
    with pytest.raises(psycopg.DataError, match="SET extra_float_digits = 1"):
        pg.execute(model.to_sql(ROWS).encode())


@pytest.mark.parametrize(
    ("level", "other"),
    [
        ("DATE '2020-01-01' + k", "timestamp"),
        ("TIMESTAMPTZ '2020-01-01 00:00Z' + k * INTERVAL '1h'", "timestamp"),
        ("TIME '00:00' + k * INTERVAL '1h'", "interval"),
    ],
)
def test_times_in_another_type_are_refused(db, level, other):
    model = train(db, level)
    assert [route() for route in routes(db, model).values()] == [WANTED] * 5
    found = routes(db, model, ROWS.replace("c FROM", f"c::{other} FROM"))
    for name in ("query", "into", "to_sql", "function"):
        with pytest.raises(QueryError, match="cast it"):
            found[name]()


def test_levels_that_a_time_zone_would_rename_are_refused(db):
    with pytest.raises(QueryError, match="another time zone"):
        train(db, "tstzrange(now(), now() + k * INTERVAL '1h')")


@pytest.mark.parametrize("level", ["int4range(k, k + 2)", "ARRAY['a', k::text]"])
def test_a_frame_must_hold_composite_levels_as_text(db, level):
    model = train(db, level)
    with pytest.raises(DataError, match="select it as text"):
        routes(db, model)["frame"]()
    assert routes(db, model, ROWS.replace("c FROM", "c::text FROM"))["frame"]() == WANTED


def test_ids_that_pandas_has_rounded_are_refused(db):
    model = train(db, "1234567890123456789 + k")
    with pytest.raises(DataError, match="lost the last digits"):
        model.predict(pd.DataFrame({"c": [1234567890123456790, None]}))


def test_polars_takes_a_numeric_nan(db):
    rows = db.execute("SELECT unnest('{NaN,1.5,NULL}'::numeric[]) AS n")
    assert str(rows.to_polars()["n"].to_list()) == "[nan, 1.5, None]"

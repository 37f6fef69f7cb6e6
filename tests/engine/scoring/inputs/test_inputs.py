"""What each route makes of columns that differ from those of training."""

import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pytest
from numpy.testing import assert_allclose

import joinfit
from joinfit.errors import DataError
from tests.engine.scoring.rows import CATEGORICAL, LABELS, NEW_ROWS, assert_routes_agree, training
from tests.extensions import need_extension

TRAINING = """SELECT noise + price AS label, price, x1, 0::float8 AS idle, code, pair
FROM sale JOIN shop USING (shop)"""
ROW = {"price": "0.1", "x1": "0.7", "idle": "1", "code": "'a'::text", "pair": "ARRAY[0.1, 2]"}


def row(**changes):
    items = (f"{sql} AS {name}" for name, sql in (ROW | changes).items() if sql)
    return f"SELECT {', '.join(items)}"


@pytest.fixture(scope="module", params=["linear_reg", "decision_tree"])
def name(request, dsn):
    with joinfit.connect(dsn) as db:
        return db.train("inputs", TRAINING, model_type=request.param, replace=True).name


@pytest.mark.parametrize(
    "changes",
    [
        {"price": "0.1::real", "x1": "0.1::float8", "pair": "ARRAY[0.1, NULL]::real[]"},
        {"price": "0.3::reading", "x1": "true", "code": "'bb'::char(9)"},
        {"price": "0.5::money", "x1": "NULL::int", "code": "7", "pair": "NULL::int[]"},
        {"code": "'low'::mood", "unrelated": "'NaN'::float8", "other": "ROW(1, 2)"},
    ],
)
def test_other_types_of_the_same_kind(db, pg, name, changes):
    assert_routes_agree(pg, db.model(name), row(**changes))


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("price", "'NaN'::numeric"),
        ("x1", "'-Infinity'::real"),
        ("idle", "'Infinity'::float8"),
        ("pair", "ARRAY[1, 2, 3]"),
        ("pair", "ARRAY[1, 'NaN'::real]"),
        ("price", None),
        ("price", "'12'::text"),
        ("code", "now()"),
        ("x1", "1 AS x1, 2"),
    ],
)
def test_every_route_names_the_faulty_column(db, pg, name, column, value):
    model, query = db.model(name), f"{row(**{column: value})} OFFSET 0"
    for route in (
        lambda: model.predict(query),
        lambda: model.predict_into("never", query),
        lambda: pg.execute(model.to_sql(query).encode()),
        lambda: pg.execute(f"SELECT joinfit.predict('{name}', t.*) FROM ({query}) t".encode()),
    ):
        with pytest.raises((joinfit.Error, psycopg.Error), match=f'(column|called) "{column}"'):
            route()
    assert pg.execute("SELECT to_regclass('never')").fetchone() == (None,)


def test_pgvector_serves_for_an_array(db, pg, name):
    need_extension(pg, "vector")
    pg.execute("CREATE EXTENSION IF NOT EXISTS vector")
    for kind in ("vector", "halfvec"):
        assert_routes_agree(pg, db.model(name), row(pair=f"'[0.1, 1e-3]'::{kind}"))


def test_no_setting_changes_a_score(db, pg):
    options = {"label": "y", "id_columns": "id", "categorical": [*CATEGORICAL, "wait"]}
    model = db.train("settings", training(LABELS["number"]), model_type="linear_reg", **options)
    pg.execute(
        "SET extra_float_digits = -9; SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kathmandu';"
        " SET IntervalStyle = sql_standard; SET standard_conforming_strings = off"
    )
    called = f"SELECT joinfit.predict('settings', t.*) FROM ({NEW_ROWS}) t"
    for sql in (called, f"WITH new_rows AS ({NEW_ROWS}) {model.to_sql()}"):
        found = [row[-1] for row in pg.execute(sql.encode(), binary=True)]
        assert_allclose(found, model.predict(NEW_ROWS), 1e-9)


def test_frames(db, name):
    model = db.model(name)
    wanted = model.predict(row(x1="NULL::int", code="NULL"))
    columns = {"price": [0.1], "x1": [None], "idle": [1], "code": [None], "pair": [[0.1, 2.0]]}
    frame = pd.DataFrame(columns, index=["own"])
    for own in (frame, frame.astype({"x1": float, "code": "category"}), pl.DataFrame(columns)):
        assert_allclose(model.predict(own), wanted)
    assert model.predict(frame[:0]).shape == (0,)
    for faulty in (
        frame.drop(columns="price"),
        frame.assign(price=np.inf),
        frame.assign(price="0.1"),
        pl.DataFrame(columns | {"price": [np.nan]}),
    ):
        with pytest.raises(DataError, match='column "price"'):
            model.predict(faulty)


def test_a_frames_levels_are_matched_by_value(db):
    query = "SELECT noise AS label, slot, price::real, day, slot::text AS name FROM sale"
    model = db.train(None, query, model_type="linear_reg", categorical=["slot", "price", "day"])
    wanted = model.predict(
        f"{query} WHERE id IN (13, 14) ORDER BY id".replace("price::real", "0.1::real AS price")
    )
    frame = pd.DataFrame({"slot": [10, None], "name": [10, None], "price": np.float32(0.1)})
    frame["day"] = pd.to_datetime(["2021-05-04", "2021-05-05"])
    assert_allclose(model.predict(frame), wanted)
    with pytest.raises(DataError, match='column "name" holds Timestamp'):
        model.predict(frame.assign(name=frame["day"]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("predict('inputs', 1)", "a whole row"),
        ("predict('absent', t.*)", "no model 'absent'"),
        ("weights('absent')", "no model 'absent'"),
        ("predict_class('inputs', t.*)", "not a classifier"),
        ("predict_proba('inputs', t.*)", "no probabilities"),
    ],
)
def test_misuse_of_the_functions(pg, name, call, words):
    with pytest.raises(psycopg.Error, match=words):
        pg.execute(f"SELECT joinfit.{call} FROM ({row()}) t".encode())


def test_the_functions_bind_float8s_by_name_in_any_order(db, pg):
    """Those in the model's order are read together."""
    values = {name: f"sin({k} * i)" for k, name in enumerate("abcde", 1)}
    values["c"] = "CASE WHEN i % 3 > 0 THEN cos(i) END"
    label = "sin(i) - 2 * sin(2 * i) + 3 * cos(i) + 4 * sin(4 * i) - 5 * sin(5 * i)"
    values |= {"label": label, "other": "i::float8"}

    def rows(*names):
        listed = ", ".join(f"{values[name]} AS {name}" for name in names)
        return f"SELECT {listed} FROM generate_series(1, 30) i"

    model = db.train("runs", rows("label", *"abcde"), model_type="linear_reg", l2_reg=1e-6)
    call = "SELECT joinfit.predict('runs', t.*) FROM ({}) t"
    for names in ("a b c d e", "a b d c e", "e d c b a", "c d e a b other", "a b label c d e"):
        found = [score for (score,) in pg.execute(call.format(rows(*names.split())).encode())]
        assert found == pytest.approx(model.predict(rows(*"abcde")).tolist(), abs=1e-12)
    for names, words in (("abcd", 'no column "e"'), ("abcdeab", 'several columns called "a"')):
        with pytest.raises(psycopg.Error, match=words):
            pg.execute(call.format(rows(*names)).encode())
    values["d"] = "'NaN'::float8"
    with pytest.raises(psycopg.Error, match='column "d" holds NaN'):
        pg.execute(call.format(rows(*"abcde")).encode())

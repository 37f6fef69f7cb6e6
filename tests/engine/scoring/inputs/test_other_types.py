"""In any type and under any settings, a column has its trained meaning or is refused by name."""

import datetime
import logging

import numpy as np
import pandas as pd
import psycopg
import pytest

import joinfit
from joinfit.errors import DataError

INTEGERS = "int4 int8 numeric numeric(20,2) float8 float4 text"
INSTANTS = "date timestamp timestamptz"
# A column as a function of k, which runs from 0 to 4; whether it is read as levels; other types.
CASES = [
    ("k::text", True, f"{INTEGERS} varchar char(4)"),
    ("lpad(k::text, 3, '0')", True, "int4 numeric float8 varchar"),
    ("k || '.50'", True, "numeric float8"),
    ("'a' || repeat(' ', k)", True, "varchar"),
    ("k || ' '", True, "char(4) int4"),
    ("upper(md5(k::text))", True, "uuid"),
    ("md5(k::text)::uuid", True, "text"),
    ("k", True, f"{INTEGERS} money"),
    ("k + 16777216", True, "int8 float8 float4"),
    ("k + 1000000000000000", True, "numeric float8"),
    ("(k / 1e5)::numeric(9, 5)", True, "float8 float4 text"),
    ("(k / 10.0)::real", True, "float8 numeric"),
    ("k / 7::float8", True, "float4 numeric"),
    ("k::money", True, "numeric text"),
    ("k::money", False, "numeric"),
    ("'10.0.0.1'::inet + k", True, "cidr text"),
    ("daterange('2020-01-02', DATE '2020-01-03' + k)", True, "text"),
    ("tsrange('2020-01-02', DATE '2020-01-03' + k)", True, ""),
    ("ARRAY[k * INTERVAL '1 day']", True, "text"),
    ("ROW(DATE '2020-01-03' + k, 1)::visit", True, ""),
    *(
        (column, as_levels, others)
        for column, others in [
            ("DATE '2020-01-01' + k", INSTANTS),
            ("TIMESTAMP '2020-01-01' + k * INTERVAL '1h'", "timestamptz"),
            ("TIMESTAMPTZ '2020-01-01 00:00Z' + k * INTERVAL '1h'", "timestamp"),
            ("k * INTERVAL '11 months 1 day'", ""),
            ("TIME '10:00' + k * INTERVAL '1h'", "interval timetz"),
            ("TIMETZ '10:00+02' + k * INTERVAL '1h'", "time"),
        ]
        for as_levels in (True, False)
    ),
]
SETTINGS = [
    "RESET ALL",
    "SET TimeZone = 'America/New_York'",
    "SET DateStyle = 'SQL, DMY'; SET IntervalStyle = iso_8601; SET lc_monetary = 'POSIX'",
]
WANTED = [0, 10, 20, 30, 40]


@pytest.fixture(scope="module")
def dsn(new_database):
    return new_database("CREATE TYPE visit AS (day date, n int)")


def train(db, column, as_levels, model_type="linear_reg"):
    db.execute(
        f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT id, {column} AS v, k * 10.0 AS y"
        " FROM (SELECT id, id % 5 AS k FROM generate_series(0, 199) id) s"
    )
    options = {"label": "y", "categorical": ["v"] * as_levels, "l2_reg": 1e-9, "replace": True}
    return db.train("m", "SELECT v, y FROM t", model_type=model_type, **options)


def routes(db, model, rows):
    def first_column(sql):
        return [row[0] for row in db.execute(sql)]

    def into():
        model.predict_into("scores", rows, "replace")
        return first_column("SELECT prediction FROM scores")

    return {
        "query": lambda: model.predict(rows),
        "evaluate": lambda: np.add(WANTED, model.evaluate(rows)["rmse"]),
        "into": into,
        "to_sql": lambda: first_column(model.to_sql(rows)),
        "new_rows": lambda: first_column(f"WITH new_rows AS ({rows}) {model.to_sql()}"),
        "function": lambda: first_column(f"SELECT joinfit.predict('m', t.*) FROM ({rows}) t"),
    }


def frame_routes(db, model, rows):
    pandas, polars = db.execute(rows).to_pandas(), db.execute(rows).to_polars()
    return {
        "pandas": lambda: model.predict(pandas),
        "polars": lambda: model.predict(polars),
        "evaluate pandas": lambda: np.add(WANTED, model.evaluate(pandas)["rmse"]),
    }


@pytest.mark.parametrize(("column", "as_levels", "others"), CASES)
def test_right_or_refused(db, column, as_levels, others):
    if "months" in column and not as_levels:
        column = "k * INTERVAL '1 year 1 day'"  # so that the label is linear in it
    model = train(db, column, as_levels)
    for setting in SETTINGS:
        db.execute(f"RESET ALL; {setting}")
        for other in ["", *others.split()]:
            rows = f"SELECT v{other and '::' + other} AS v, y FROM t WHERE id < 5 ORDER BY id"
            found = routes(db, model, rows)
            # The driver reads no other DateStyle. It hands over padded text and rounded reals as
            # plain str and float, so such a frame simply holds other values.
            if "DateStyle" not in setting and other not in ("char(4)", "float4"):
                found |= frame_routes(db, model, rows)
            for route, score in found.items():
                case = (setting, other, route)
                try:
                    outcome = score()
                except joinfit.Error as error:
                    outcome = str(error)
                if not isinstance(outcome, str):
                    assert outcome == pytest.approx(WANTED, abs=1e-3), case
                else:
                    assert '"v"' in outcome or (route == "new_rows" and "(v::" in outcome), case
                    # Python has no values for some types, and the function cannot read others.
                    always = route in ("query", "evaluate", "into", "to_sql", "new_rows")
                    assert other or not always or "DateStyle" in setting or "visit" in column, case


@pytest.mark.parametrize(
    ("column", "as_levels", "other"),
    [
        ("k::text", True, "int4"),
        ("k", True, "float8"),
        ("k", True, "numeric(9, 2)"),
        ("DATE '2020-01-01' + k", False, "timestamp"),
        ("TIMESTAMPTZ '2020-01-01 00:00Z' + k * INTERVAL '1h'", False, "timestamptz"),
        ("k * INTERVAL '11 months'", True, "interval"),
        ("k * INTERVAL '-1 year'", False, "interval"),
    ],
)
@pytest.mark.parametrize("model_type", ["linear_reg", "decision_tree"])
def test_a_type_of_the_same_meaning_is_not_refused(db, column, as_levels, other, model_type):
    model = train(db, column, as_levels, model_type)
    db.execute("SET TimeZone = 'Asia/Kathmandu'")
    rows = f"SELECT v::{other} AS v, y FROM t WHERE id < 5 ORDER BY id"
    for route, score in (routes(db, model, rows) | frame_routes(db, model, rows)).items():
        if route != "new_rows" or not as_levels:  # which is written for the trained type
            assert score() == pytest.approx(WANTED, abs=1e-3), route


def test_text_with_leading_zeros_is_not_an_unseen_integer(db):
    model = train(db, "k", True)
    rows = "SELECT lpad(v::text, 3, '0') AS v, y FROM t WHERE id < 5 ORDER BY id"
    for score in routes(db, model, rows).values():
        with pytest.raises(joinfit.Error, match='column "v" is text'):
            score()
    for score in frame_routes(db, model, rows).values():
        assert score() == pytest.approx(WANTED, abs=1e-3)


def test_frames_that_another_driver_or_session_wrote(db):
    model = train(db, "k * INTERVAL '1 year'", True)
    with pytest.raises(DataError, match=r'"v".*365 days'):
        model.predict(pd.DataFrame({"v": [datetime.timedelta(days=730)]}))
    model = train(db, "daterange('2020-01-02', DATE '2020-01-03' + k)", True)
    assert model.predict(pd.DataFrame({"v": ["[2020-01-02,2020-01-04)"]})) == pytest.approx([10])
    with pytest.raises(DataError, match=r'"v".*another DateStyle'):
        model.predict(pd.DataFrame({"v": ["[02/01/2020,04/01/2020)"]}))


def test_a_view_checks_its_settings_whenever_it_is_read(db, pg):
    model = train(db, "daterange('2020-01-02', DATE '2020-01-03' + k)", True)
    pg.execute("SET DateStyle = German")
    with pytest.raises(psycopg.Error, match='"v" depends on DateStyle'):
        pg.execute(model.to_sql("TABLE t").encode())


def test_the_types_of_new_rows_are_checked_once(db):
    model = train(db, "k", True)
    plan = db.execute(f"EXPLAIN WITH new_rows AS (TABLE t) {model.to_sql()}")
    assert [line.split(":")[0].strip() for (line,) in plan if "pg_typeof" in line] == [
        "One-Time Filter"
    ]


@pytest.mark.parametrize("model_type", ["linear_reg", "decision_tree"])
@pytest.mark.parametrize(
    ("array", "cause"),
    [
        ("{1,NaN}", "NaN or infinity"),
        ("{NaN,1}", "NaN or infinity"),
        ("{1,2,3}", "another length"),
        ("{}", "another length"),
        ("{{1},{2}}", "several dimensions"),
    ],
)
def test_a_faulty_array_is_given_its_one_cause(db, model_type, array, cause):
    model = train(db, "ARRAY[k, id]::float8[]", False, model_type)
    db.execute(f"UPDATE t SET v = '{array}' WHERE id = 3")
    found = routes(db, model, "TABLE t")
    found["train"] = lambda: db.train(None, "SELECT v, y FROM t", model_type=model_type, label="y")
    if "NaN" not in array:  # in a frame's array, NaN stands for NULL
        found["frame"] = lambda: model.predict(db.execute("TABLE t").to_pandas())
    for route, score in found.items():
        with pytest.raises(joinfit.Error) as caught:
            score()
        causes = ("NaN or infinity", "another length", "several dimensions")
        assert [each for each in causes if each in str(caught.value)] == [cause], route


@pytest.mark.parametrize("model_type", ["linear_reg", "decision_tree"])
def test_columns_that_are_null_in_every_scored_row_are_named(db, caplog, model_type):
    def rows(count, a="i", b="'x' || i % 2", c="i / 2.0"):
        columns = f"({a})::int AS a, ({b})::text AS b, ({c})::float8 AS c"
        return f"SELECT {columns}, i AS y FROM generate_series(1, {count}) i"

    model = db.train(None, rows(50), model_type=model_type, label="y")
    for query, wanted in [
        (rows(5, a="nullif(i, 1)"), []),
        (rows(0), []),
        (rows(1, a="NULL"), []),
        (rows(5, a="NULL"), ['column "a" is']),
        (rows(5, b="NULL", c="NULL"), ['columns "c", "b" are']),
        (rows(1, "NULL", "NULL", "NULL"), ['columns "a", "c", "b" are']),
    ]:
        for given in (query, db.execute(query).to_pandas(), db.execute(query).to_polars()):
            caplog.clear()
            with caplog.at_level(logging.WARNING, "joinfit"):
                model.predict(given)
            assert caplog.messages == [f"{each} NULL in every scored row" for each in wanted]


def test_a_trained_model_is_not_changed_or_asked_for_a_plan(db):
    query = "SELECT i > 20 AS label, i FROM generate_series(1, 40) i"
    model = db.train(None, query, model_type="logistic_reg")
    with pytest.raises(joinfit.Error, match=r"weights\(\)"):
        model.explain(query)
    for name, remedy in (
        ("threshold", "predict_proba"),
        ("l2_reg", "l2_reg=0.3"),
        ("x", "variable"),
    ):
        with pytest.raises(AttributeError, match=f"no effect.*{remedy}"):
            setattr(model, name, 0.3)

"""A number that is narrow in a group or class, and far from the other rows, keeps its digits."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from joinfit.engine.join.monomials import group_shifts
from joinfit.engine.join.rows import read

AGAIN = "Summed again"
TABLES = """
SELECT setseed(0.5);
CREATE TABLE sessions AS
SELECT s AS session, 'name ' || s AS name, random() AS area FROM generate_series(0, 11) s;
CREATE TABLE events AS
SELECT i AS id, i % 12 AS session, 'k' || i % 5 AS kind, 1 + i % 7 AS w, i % 12 * 1000 AS fixed,
    CASE WHEN i % 17 > 0 THEN 1.5e9 + i % 12 * 3e7 + t END AS at,
    CASE WHEN i % 41 > 0 THEN t / 10 * (i % 12 - 5) + i % 5 + random() END AS y
FROM (SELECT i, random() * 60 AS t FROM generate_series(1, 1200) i) q;
CREATE TABLE tags AS SELECT i % 12 AS session, random() AS score FROM generate_series(1, 72) i;
ALTER TABLE sessions ADD PRIMARY KEY (session);
ANALYZE sessions, events, tags"""
FIT = {"model_type": "linear_reg", "label": "y", "group_by": "session", "eval_fraction": 0}
BOTH = ["session", "tag"]
WEIGHED, HELD = {"sample_weight": "w"}, {"group_by": BOTH, "eval_fraction": 0.2}


@pytest.fixture
def events(pg):
    pg.execute(TABLES)


def standardised(x, weights):
    x, present = x - np.nanmin(x), ~np.isnan(x)
    x = np.where(present, x - np.average(x[present], weights=weights[present]), 0)
    scale = np.sqrt(np.average(x**2, weights=weights))
    return x / scale, scale


@pytest.mark.parametrize("execution", ["client", "database"])
@pytest.mark.parametrize(
    ("joins", "l2_reg", "weight"),
    [("", 0.01, "1"), ("", 1e-8, "w"), ("JOIN tags USING (session)", 0.01, "w")],
)
def test_each_session_has_its_own_slope(db, pg, events, execution, joins, l2_reg, weight):
    query = f"""SELECT y, session, at, area, kind, {weight} AS w{", score" * bool(joins)}
                FROM events JOIN sessions USING (session) {joins} WHERE y IS NOT NULL"""
    role = {"sample_weight": "w"} if weight == "w" else {}
    model = db.train(None, query, l2_reg=l2_reg, execution=execution, **FIT | role)
    assert AGAIN in model.record.plan
    slopes = {row.output: row.weight for row in model.weights() if row.feature == "at"}
    rows = pg.execute(f"{query} ORDER BY id").fetchall()
    y, session, at, area, w = (np.array([r[i] for r in rows], float) for i in (0, 1, 2, 3, 5))
    kinds = np.array([row[4] for row in rows])[:, None] == [f"k{k}" for k in range(5)]
    others = np.array([row[6:] for row in rows], float).T
    expected = np.empty(len(y))

    def ridge(own, columns, levels):
        scaled, scales = zip(*(standardised(x[own], w[own]) for x in columns), strict=True)
        h = np.column_stack([*scaled, levels[own]])
        fit = Ridge(l2_reg * w[own].sum(), solver="svd").fit(h, y[own], w[own])
        return fit.coef_[0] / scales[0], fit.predict(h)

    for group in range(12):
        slope, expected[session == group] = ridge(session == group, [at, *others], kinds)
        assert slopes[str(group)] == pytest.approx(slope, 1e-8)
    pooled, _ = ridge(session >= 0, [at, area, *others], kinds[:, :0])
    assert slopes["(other groups)"] == pytest.approx(pooled, 1e-7)
    np.testing.assert_allclose(model.predict(f"{query} ORDER BY id"), expected, atol=1e-5)
    rmse = np.sqrt(np.average((expected - y) ** 2, weights=w))
    assert model.metrics["rmse"] == pytest.approx(rmse, 1e-6)
    assert model.record.counts["rows"] == len(y)


def test_held_out_rows_are_those_of_a_query_that_subtracts(db, events):
    found, expected = (
        db.train(
            None,
            f"SELECT y, session, {at} AS at FROM events",
            **FIT | {"eval_fraction": 0.2, "split_by": "y"},
        )
        for at in ("at", "at - 1.5e9 - session * 3e7")
    )
    assert AGAIN in found.record.plan
    assert AGAIN not in expected.record.plan
    assert found.metrics["rmse"] == pytest.approx(expected.metrics["rmse"], 1e-6)
    assert found.record.counts == expected.record.counts


@pytest.mark.parametrize("by", ["session", "name"])
def test_numbers_that_are_known_to_be_constant_are_read_once(db, events, by):
    query = f"SELECT y, {by}, area, fixed, w FROM events JOIN sessions USING (session)"
    model = db.train(None, query, **FIT | {"group_by": by})
    assert AGAIN not in model.record.plan
    own = (row for row in model.weights() if row.output != "(other groups)")
    assert not any(row.weight for row in own if row.feature in ("area", "fixed"))


@pytest.mark.parametrize(
    ("columns", "joins", "options"),
    [
        ("y, session, at, score, kind", "JOIN tags USING (session)", {}),
        ("y, name AS session, at, area, w", "NATURAL JOIN tags NATURAL JOIN sessions", WEIGHED),
        ("score AS y, t.session, at, kind", "JOIN many t USING (session)", {}),
        ("y, t.session, at, score, w", "LEFT JOIN many t ON t.session = e.session + 1", WEIGHED),
        ("y, tag, session, at, since", "JOIN many USING (session)", {"group_by": BOTH}),
        ("y, tag, session, at, since", "NATURAL JOIN many JOIN tags t USING (session)", HELD),
    ],
)
def test_a_join_too_large_to_list_gives_what_its_rows_do(
    db, pg, events, monkeypatch, columns, joins, options
):
    pg.execute("""
        CREATE TABLE many AS
        SELECT i % 12 AS session, 't' || i % 5 AS tag, random() AS score,
            CASE WHEN i % 7 > 0 THEN 1e9 * (i % 12) + random() END AS since
        FROM generate_series(1, 200) i""")
    query = f"SELECT {columns} FROM events e {joins}"
    query += f" UNION ALL {query} WHERE id < 300" * (options is HELD)
    listed = db.train(None, query, l2_reg=0.01, **FIT | options)
    monkeypatch.setattr(read, "MAX_LISTED_ROWS", 100)
    monkeypatch.setattr(group_shifts, "_add_chunks", None)
    model = db.train(None, query, l2_reg=0.01, **FIT | options)
    assert AGAIN in model.record.plan
    assert (model.notices, model.record.counts) == (listed.notices, listed.record.counts)
    found, expected = ({(*r[:2], r[3]): r[2] for r in m.weights()} for m in (model, listed))
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-9)
    assert model.metrics["rmse"] == pytest.approx(listed.metrics["rmse"], 1e-6)


@pytest.mark.parametrize("execution", ["client", "database"])
def test_each_class_has_its_own_variance(db, pg, events, execution):
    query = "SELECT session, at FROM events WHERE at > 0"
    options = {"var_smoothing": 1e-14, "eval_fraction": 0, "execution": execution}
    model = db.train(None, query, model_type="naive_bayes", label="session", **options)
    session, at = np.array(pg.execute(query).fetchall(), float).T
    found = {row.output: row.weight for row in model.weights() if row.category == "variance"}
    expected = {str(k): at[session == k].var() + 1e-14 * at.var() for k in range(12)}
    assert found == pytest.approx(expected, 1e-9)

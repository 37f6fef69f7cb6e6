"""Where a query repeats the label's row, standard errors are clustered by that row."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import joinfit
from joinfit.errors import LimitError

SHOP = """
SELECT setseed(0.2);
CREATE TABLE cust AS SELECT i AS id, a, 1e9 + random() * 50 AS far, 'r' || i % 3 AS region,
    1 + i % 4 AS w, a + random() * (1 + a) AS y, CASE WHEN i % 9 > 0 THEN random() END AS gappy
FROM (SELECT i, random() AS a FROM generate_series(1, 600) i) s;
CREATE TABLE ord AS SELECT i AS id, 1 + floor(random() ^ 2 * 600)::int AS cid, random() AS amt,
    'k' || floor(random() * 4) AS kind FROM generate_series(1, 9000) i;
ALTER TABLE cust ADD PRIMARY KEY (id); ALTER TABLE ord ADD PRIMARY KEY (id);
CREATE VIEW joined AS SELECT c.*, o.amt, o.kind FROM ord o JOIN cust c ON c.id = o.cid;
CREATE TABLE copied AS TABLE joined;
ANALYZE"""
RIDGE = {"model_type": "linear_reg", "label": "y"}


@pytest.fixture(scope="module")
def shop(new_database):
    with joinfit.connect(new_database(SHOP)) as database:
        yield database


def assert_as_statsmodels(rows, frame, formula, weights=1):
    peer = smf.wls(formula, frame, weights=weights * np.ones(len(frame)))
    fit = peer.fit(cov_type="cluster", cov_kwds={"groups": frame["id"]}, use_t=True)
    compared = 0
    for row in rows:
        name = f"C({row.feature}, Sum)[S.{row.category}]" if row.category else row.feature
        name = name.replace("(intercept)", "Intercept")
        if name in fit.params:
            expected = [each[name] for each in (fit.params, fit.bse, fit.tvalues, fit.pvalues)]
            found = [row.weight, row.std_error, row.t, row.p_value]
            np.testing.assert_allclose(found, expected, rtol=1e-5)
            compared += 1
    assert compared == len(fit.params)


@pytest.mark.parametrize("source", ["joined", "copied"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"execution": "database"},
        {"eval_fraction": 0},
        {"split_by": "id"},
        {"sample_weight": "w"},
    ],
    ids=str,
)
def test_errors_equal_statsmodels(shop, source, options):
    query = f"SELECT y, a, amt, region, kind, id, w FROM {source}"
    ids = ["id"] if "sample_weight" in options else ["id", "w"]
    shop.train("m", query, l2_reg=0, id_columns=ids, replace=True, **RIDGE, **options)
    frame = shop.execute(query).to_pandas()
    weights = frame["w"] if "sample_weight" in options else 1
    formula = "y ~ a + amt + C(region, Sum) + C(kind, Sum)"
    assert_as_statsmodels(shop.model("m").summary(), frame, formula, weights)


def test_no_intercept_and_null_numbers(shop):
    model = shop.train(
        None, "SELECT y, gappy, amt FROM joined", l2_reg=0, fit_intercept=False, **RIDGE
    )
    frame = shop.execute("TABLE joined").to_pandas()
    frame["gappy"] = frame["gappy"].fillna(frame["gappy"].mean())
    assert_as_statsmodels(model.summary(), frame, "y ~ gappy + amt - 1")


def test_a_number_far_from_zero(shop):
    near, far = (
        shop.train(None, f"SELECT y, {column} AS x FROM joined", l2_reg=0, **RIDGE).summary()[1]
        for column in ("far - 1e9", "far")
    )
    assert far.std_error == pytest.approx(near.std_error, rel=1e-6)


def test_a_retuned_subset(shop):
    model = shop.train(None, "SELECT y, a, amt, kind FROM joined", **RIDGE)
    rows = model.retune(l2_reg=0, features=["a", "kind"]).summary()
    assert_as_statsmodels(rows, shop.execute("TABLE joined").to_pandas(), "y ~ a + C(kind, Sum)")


def test_rows_that_were_held_out_and_not_refitted_do_not_count(shop):
    split = {"split_column": "id", "eval_from": 400, "id_columns": ["id"], "refit": False}
    model = shop.train(None, "SELECT y, a, amt, id FROM joined", l2_reg=0, **RIDGE, **split)
    frame = shop.execute("SELECT * FROM joined WHERE id < 400").to_pandas()
    assert_as_statsmodels(model.summary(), frame, "y ~ a + amt")


def test_each_group_has_its_own_clusters(shop):
    query = "SELECT y, a, region, kind FROM joined"
    rows = shop.train(None, query, l2_reg=0, group_by="kind", **RIDGE).summary()
    frame = shop.execute("TABLE joined").to_pandas()
    assert_as_statsmodels([r for r in rows if r.output == "(other groups)"], frame, "y ~ a")
    for kind, own in frame.groupby("kind"):
        assert_as_statsmodels([r for r in rows if r.output == kind], own, "y ~ a + C(region, Sum)")


def test_noise_columns_are_seldom_significant(pg, db):
    noise = ", ".join(f"random() AS x{j}" for j in range(40))
    pg.execute(f"""SELECT setseed(0.1);
        CREATE TABLE cust AS SELECT i AS id, random() AS y, {noise} FROM generate_series(1, 1000) i;
        CREATE TABLE ord AS SELECT i AS id, 1 + i % 1000 AS cid FROM generate_series(1, 20000) i;
        ALTER TABLE cust ADD PRIMARY KEY (id); ALTER TABLE ord ADD PRIMARY KEY (id); ANALYZE""")
    model = db.train(None, "SELECT c.* FROM ord o JOIN cust c ON c.id = o.cid", l2_reg=0, **RIDGE)
    assert sum(row.p_value < 0.05 for row in model.summary()[1:]) <= 6


def test_retuning_after_the_rows_have_gone_gives_no_false_errors(pg, db):
    pg.execute(f"CREATE SCHEMA gone; SET search_path = gone; {SHOP}")
    db.execute("SET search_path = gone")
    model = db.train(None, "SELECT y, a, amt FROM joined", **RIDGE)
    pg.execute("DELETE FROM ord WHERE id % 2 = 0")
    with pytest.raises(LimitError, match="no longer returns the rows"):
        model.retune(l2_reg=0).summary()


AHEAD = "avg(amt) OVER ({} ORDER BY id ROWS BETWEEN 1 FOLLOWING AND 30 FOLLOWING)"
BY_STORE = f"SELECT {AHEAD.format('PARTITION BY cid % 25')} AS y, id::float8 AS t, amt"


@pytest.mark.parametrize(
    "query",
    [
        f"{BY_STORE} FROM ord",
        f"WITH w AS MATERIALIZED ({BY_STORE} FROM ord) TABLE w",
        f"SELECT max(y) AS y, t, amt FROM ({BY_STORE} FROM ord) w GROUP BY t, amt",
        f"{BY_STORE} FROM ord".replace("cid % 25", "cid % 5, cid / 5 % 5"),
    ],
    ids=range(4),
)
@pytest.mark.parametrize("options", [{}, {"eval_fraction": 0}, {"split_by": "t"}], ids=str)
def test_a_label_from_a_frame_is_clustered_by_the_windows_partition(shop, query, options):
    model = shop.train(None, query, l2_reg=0, **RIDGE, **options)
    frame = shop.execute(f"{BY_STORE}, cid % 25 AS id FROM ord".replace("BY id", "BY ord.id"))
    assert_as_statsmodels(model.summary(), frame.to_pandas().dropna(), "y ~ t + amt")
    assert any("by the window's partition" in notice for notice in model.notices)


def test_a_category_that_names_the_clusters_is_not_tested(shop):
    query = f"{BY_STORE}, (cid % 25)::text AS store, kind FROM ord"
    rows = shop.train(None, query, l2_reg=0, **RIDGE).summary()
    assert {row.feature for row in rows if row.p_value is not None} == {"t", "amt", "kind"}


def test_a_frame_with_no_partition_gives_no_false_errors(shop):
    model = shop.train(None, f"SELECT {AHEAD.format('')} AS y, amt FROM ord", l2_reg=0, **RIDGE)
    with pytest.raises(LimitError, match="no PARTITION BY"):
        model.summary()


def test_a_materialised_view_is_clustered_by_a_cast_of_its_partition(shop):
    shop.execute(f"""CREATE MATERIALIZED VIEW ahead AS
        SELECT {AHEAD.format("PARTITION BY cid")} AS y, id AS t, cid::text AS id, amt
        FROM ord""")
    model = shop.train(None, "TABLE ahead", l2_reg=0, id_columns=["id"], **RIDGE)
    frame = shop.execute("TABLE ahead").to_pandas().dropna()
    assert_as_statsmodels(model.summary(), frame, "y ~ t + amt")

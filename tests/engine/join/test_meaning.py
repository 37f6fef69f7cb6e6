"""What a linear model is: its objective, its features, and its predictions."""

import numpy as np
import pytest

from joinfit.errors import DataError, OptionError, QueryError
from tests.engine.join.reference import Join, assert_weights, train, weights_of
from tests.engine.join.shop import STAR
from tests.extensions import need_extension

pytestmark = pytest.mark.usefixtures("shop")
ORDERED = f"{STAR} WHERE y IS NOT NULL ORDER BY s.id DESC"


@pytest.mark.parametrize("l2_reg", [0, 1e-3, 5])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_weights_minimise_the_objective(pg, db, l2_reg, standardize, fit_intercept):
    options = {"l2_reg": l2_reg, "standardize": standardize, "fit_intercept": fit_intercept}
    assert_weights(train(db, STAR, **options), Join.of(pg, STAR).ridge(**options))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_collinear_numbers_get_the_least_norm(pg, db, standardize, fit_intercept):
    query = """
        SELECT y, price, stock, 3 * price - stock AS mix, 100 * stock AS scaled, 7 AS seven, kind,
               (kind = 'kind 1' IS TRUE)::int AS first
        FROM sales JOIN items USING (item)"""
    options = {"l2_reg": 0, "standardize": standardize, "fit_intercept": fit_intercept}
    model = train(db, query, **options)
    assert_weights(model, Join.of(pg, query).ridge(**options))
    assert any('"mix"' in notice for notice in model.record.notices)


def test_null_labels_are_left_out_and_counted(pg, db):
    join, record = Join.of(pg, STAR), train(db, STAR).record
    assert record.counts["null_label_rows"] == join.unlabelled > 0
    assert record.counts["training_rows"] == len(join.label)
    assert any(f"{join.unlabelled} rows" in notice for notice in record.notices)


def test_id_columns_are_never_features(pg, db):
    query = "SELECT id, to_jsonb(s) AS whole, y, qty FROM sales s"
    model = train(db, query, id_columns=["id", "whole"])
    assert_weights(model, Join.of(pg, "SELECT y, qty FROM sales").ridge(0.1))
    assert len(model.predict("SELECT qty FROM sales")) == 1200


def test_types_decide_what_is_a_number_and_what_a_category(pg, db):
    pg.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE DOMAIN amount AS numeric;
        CREATE DOMAIN small_amount AS amount CHECK (VALUE < 100);
    """)
    query = """
        SELECT y, day, day + id * INTERVAL '7 h' AS stamp, (day + qty)::timestamptz AS instant,
               store * INTERVAL '1 day 3 s' + qty % 2 * INTERVAL '1 year 1 month' AS span,
               TIME '1:00' + item * INTERVAL '1 min' AS clock, (id % 13)::small_amount AS amount,
               qty > 4 AS flag, (ARRAY['sad', 'glad'])[id % 3]::mood AS mood,
               md5((id % 4)::text)::uuid AS token, (id % 7)::char(3) AS padded, item
        FROM sales WHERE y IS NOT NULL ORDER BY id"""
    join = Join.of(pg, query, categorical=["item"])
    model = train(db, query, categorical=["item"])
    assert weights_of(model) == pytest.approx(join.ridge(0.1), rel=1e-7, abs=0)
    np.testing.assert_allclose(model.predict(query), join.predict(join.ridge(0.1)), atol=1e-7)


@pytest.mark.parametrize("array_type", ["float8[]", "int[]", "numeric[]", "vector"])
def test_an_array_gives_a_feature_for_each_element(pg, db, array_type):
    if array_type == "vector":
        need_extension(pg, "vector")
        pg.execute("CREATE EXTENSION vector")
    pg.execute(f"""
        ALTER TABLE items ADD v {array_type};
        UPDATE items SET v = ARRAY[item % 5, stock, item * item % 7] WHERE item <> 3;
    """)
    rows = "FROM sales JOIN items USING (item) WHERE y IS NOT NULL ORDER BY id"
    elements = ", ".join(f'(v::real[])[{i}] AS "v[{i}]"' for i in (1, 2, 3))
    join, model = Join.of(pg, f"SELECT y, {elements} {rows}"), train(db, f"SELECT y, v {rows}")
    assert_weights(model, join.ridge(0.1))
    np.testing.assert_allclose(model.predict(f"SELECT v {rows}"), join.predict(join.ridge(0.1)))

    pg.execute("UPDATE items SET v = ARRAY[1, 2] WHERE item = 9")
    with pytest.raises(DataError, match='"v"'):
        train(db, f"SELECT y, v {rows}")
    with pytest.raises(DataError, match='"v"'):
        model.predict(f"SELECT v {rows}")


def test_predictions_come_in_the_querys_order_and_bind_by_name(pg, db):
    join, model = Join.of(pg, ORDERED), train(db, STAR)
    expected = join.predict(join.ridge(0.1))
    shuffled = f"""
        SELECT country, 1 AS extra, people::numeric, area, kind::varchar, '{{}}'::json AS extra,
               price::float8, channel, qty::int8
        FROM ({ORDERED}) q"""
    for query in (ORDERED, shuffled):
        np.testing.assert_allclose(model.predict(query), expected)
    assert model.predict(f"{STAR} WHERE false").shape == (0,)


def test_unseen_levels_add_nothing_and_nulls_take_the_mean(pg, db):
    model = train(db, "SELECT y, qty, channel FROM sales")
    [(mean,)] = pg.execute("SELECT avg(qty)::float8 FROM sales WHERE y IS NOT NULL")
    weights = weights_of(model)
    found = model.predict("SELECT * FROM (VALUES (2, 'new'), (NULL, NULL)) v (qty, channel)")
    expected = weights["(intercept)", None] + weights["qty", None] * np.array([2, mean])
    np.testing.assert_allclose(found, expected)


def test_a_level_is_its_value_whatever_its_type_or_the_sessions_settings(db):
    query = "SELECT y, qty::{} AS k, day, day::timestamp AT TIME ZONE 'UTC' AS at FROM sales"
    model = train(db, query.format("int"), categorical=["k", "day", "at"])
    expected = model.predict(query.format("int"))
    db.execute("SET DateStyle = 'German'; SET TimeZone = 'Asia/Tokyo'")
    for other in ("int8", "numeric(5, 2)", "float8"):
        np.testing.assert_array_equal(model.predict(query.format(other)), expected)
    with pytest.raises(QueryError, match='"k"'):
        model.predict(query.format("text"))


def test_evaluate_gives_the_metrics_of_the_predictions(pg, db):
    early, late = f"{STAR} WHERE s.id < 40", f"{STAR} WHERE s.id >= 40"
    model, training, join = train(db, early), Join.of(pg, early), Join.of(pg, late)
    weights = dict.fromkeys(join.design()[0], 0) | training.ridge(0.1)
    error = np.mean((join.predict(weights, training) - join.label) ** 2)
    metrics = model.evaluate(f"SELECT 1 AS extra, * FROM ({late}) q")
    assert metrics["rows"] == len(join.label)
    assert metrics["rmse"] == pytest.approx(np.sqrt(error))
    assert metrics["r2"] == pytest.approx(1 - error / join.label.var())
    assert metrics["on"] != model.metrics["on"]


@pytest.mark.parametrize("method", ["predict", "evaluate"])
def test_scoring_names_the_column_at_fault(db, method):
    score = getattr(train(db, "SELECT y, qty, channel FROM sales"), method)
    with pytest.raises(QueryError, match='"channel"'):
        score("SELECT y, qty FROM sales")
    with pytest.raises(QueryError, match='"qty"'):
        score("SELECT y, 'many' AS qty, channel FROM sales")
    for bad in ("NaN", "Infinity"):
        with pytest.raises(DataError, match='"qty"'):
            score(f"SELECT y, '{bad}'::float8 AS qty, channel FROM sales")


def test_a_stored_model_equals_the_fresh_one(db):
    fresh = db.execute(f"CREATE MODEL m OPTIONS (model_type = 'linear_reg', label = 'y') AS {STAR}")
    stored = db.model("m")
    assert stored.weights() == fresh.weights()
    assert (stored.metrics, stored.l2_reg) == (fresh.metrics, fresh.l2_reg)
    np.testing.assert_array_equal(stored.predict(ORDERED), fresh.predict(ORDERED))
    assert stored.evaluate(STAR)["rmse"] == pytest.approx(fresh.evaluate(STAR)["rmse"])


@pytest.mark.parametrize(
    ("query", "options", "error", "message"),
    [
        (STAR, {"label": "qyt"}, OptionError, "qty"),
        (STAR, {"label": None}, OptionError, "label"),
        (STAR, {"categorical": ["y"]}, OptionError, "label"),
        (STAR, {"split_column": "qty"}, OptionError, "eval_from"),
        ("SELECT y, qty, qty FROM sales", {}, QueryError, '"qty"'),
        ("SELECT y, point(1, 2) AS p FROM sales", {}, QueryError, '"p"'),
        ("SELECT y, nothing FROM sales", {}, QueryError, "nothing"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(db, query, options, error, message):
    with pytest.raises(error, match=message):
        train(db, query, **options)

"""Awkward categories, values, labels and weights, under the default options."""

import numpy as np
import pytest

import joinfit
from joinfit.errors import LimitError

TYPES = {
    "decision_tree": {},
    "random_forest": {"trees": 15},
    "boosted_trees": {"trees": 30},
    "adaboost": {"trees": 10},
}
every_type = pytest.mark.parametrize("model_type", TYPES)


def uniform(seed, of="i"):
    return f"((hashint4extended({of}, {seed}) & 1048575) / 1048576.0::float8)"


def series(columns, first, last):
    return f"SELECT {columns} FROM generate_series({first}, {last}) i"


def train(db, query, model_type, **options):
    options = {"label": "y", "eval_fraction": 0} | TYPES[model_type] | options
    return db.train(None, query, model_type=model_type, **options)


def score_on_new_rows(db, model_type, columns, rows, **options):
    model = train(db, series(columns, 1, rows), model_type, **options)
    metrics = model.evaluate(series(columns, rows + 1, rows + 4000))
    return metrics["roc_auc" if model.classes else "r2"]


@every_type
@pytest.mark.parametrize("label", ["{}", "{} > 1.5", "'c' || width_bucket({}, -1, 4, 2)"])
def test_a_useless_category_costs_next_to_nothing(db, model_type, label):
    a, b = uniform(1), uniform(2)
    y = label.format(f"3 * {a} + sin(6 * {b}) + 7 * ({uniform(3)} - 0.5)")
    columns = f"{y} AS y, {a} AS a, {b} AS b"
    without = score_on_new_rows(db, model_type, columns, 2000)
    for levels in (50, 250, 1500):
        shop = f"'s' || floor({uniform(4)} * {levels}) AS shop"
        assert score_on_new_rows(db, model_type, f"{columns}, {shop}", 2000) > without - 0.03


@every_type
@pytest.mark.parametrize("label", ["{}", "{} > 4.5", "'c' || floor(({}) / 3)"])
def test_a_category_with_eight_rows_a_level_is_used(db, model_type, label):
    y = label.format(f"8 * {uniform(1, 'i % 400')} + {uniform(2)}")
    columns = f"{y} AS y, {uniform(2)} AS a, 's' || i % 400 AS shop"
    assert score_on_new_rows(db, model_type, columns, 3200) > 0.85


@pytest.fixture(scope="module")
def shop(new_database):
    """Customers with 5 orders each, and with from 1 to 25. Those past 2000 are the new ones."""
    dsn = new_database(f"""
        CREATE TABLE customers AS SELECT i AS customer, {uniform(1)} AS a, {uniform(2)} AS b,
          {uniform(3)} AS noise, 't' || floor({uniform(4)} * 250) AS town,
          {uniform(5, f"floor({uniform(4)} * 250)::int")} AS wealth
          FROM generate_series(1, 5000) i;
        CREATE TABLE orders AS SELECT i / 5 + 1 AS customer FROM generate_series(0, 24999) i;
        CREATE TABLE uneven_orders AS SELECT customer
          FROM customers, generate_series(1, 1 + (24 * {uniform(6, "customer")} ^ 5)::int);
        CREATE TABLE visits AS SELECT customer,
          'p' || (floor(a * 5) * 250 + floor({uniform(7, "customer * 5 + i")} * 250)) AS page
          FROM customers, generate_series(1, 5) i;
        ALTER TABLE customers ADD PRIMARY KEY (customer);
        ANALYZE""")
    with joinfit.connect(dsn) as database:
        yield database


def score_on_new_customers(shop, model_type, columns, table="orders"):
    query = f"SELECT {columns} FROM {table} JOIN customers USING (customer) WHERE customer"
    model = train(shop, f"{query} <= 2000", model_type)
    return model.evaluate(f"{query} > 2000")["roc_auc" if model.classes else "r2"]


@every_type
@pytest.mark.parametrize(
    ("label", "table"), [("{}", "orders"), ("{} > 1.5", "orders"), ("{}", "uneven_orders")]
)
def test_repeats_of_a_label_are_no_evidence_for_a_level(shop, model_type, label, table):
    columns = label.format("3 * a + sin(6 * b) + 7 * (noise - 0.5)") + " AS y, a, b"
    without = score_on_new_customers(shop, model_type, columns, table)
    assert score_on_new_customers(shop, model_type, f"{columns}, town", table) > without - 0.03


@every_type
@pytest.mark.parametrize("label", ["{}", "{} > 4.5"])
@pytest.mark.parametrize(("cause", "category"), [("wealth", "town"), ("floor(a * 5) / 4", "page")])
def test_a_category_on_either_side_of_a_join_is_used(shop, model_type, label, cause, category):
    columns = label.format(f"8 * {cause} + noise") + f" AS y, b, {category}"
    assert score_on_new_customers(shop, model_type, columns, "visits") > 0.85


@pytest.mark.parametrize(
    ("label", "join"),
    [
        ("name", "JOIN (SELECT k, 'c' || k AS name FROM generate_series(0, 1) k) n ON k = rich"),
        (
            "coalesce(k > 0, false)",
            "LEFT JOIN (SELECT customer AS k FROM customers WHERE wealth > 0.5) n ON k = customer",
        ),
    ],
)
def test_a_lookup_table_and_an_outer_join_make_no_copies_of_a_label(shop, label, join):
    customers = "(SELECT *, (wealth > 0.5)::int AS rich FROM customers) c"
    query = f"SELECT {label} AS y, town FROM {customers} {join} WHERE customer"
    model = train(shop, f"{query} <= 2000", "decision_tree")
    assert model.evaluate(f"{query} > 2000")["roc_auc"] > 0.95


@pytest.mark.parametrize("levels", [6, 8, 12])
def test_a_useless_category_of_few_levels_costs_boosting_next_to_nothing(db, levels):
    a, b = uniform(1), uniform(2)
    columns = f"3 * {a} + sin(6 * {b}) + 7 * ({uniform(3)} - 0.5) AS y, {a} AS a, {b} AS b"
    shop = f"'s' || floor({uniform(4)} * {levels}) AS shop"
    without = score_on_new_rows(db, "boosted_trees", columns, 2000, trees=100)
    found = score_on_new_rows(db, "boosted_trees", f"{columns}, {shop}", 2000, trees=100)
    assert found > without - 0.005


def test_boosting_uses_a_weak_category_of_few_levels(db):
    columns = f"i % 8 % 3 + 7 * {uniform(3)} AS y, {uniform(1)} AS a, 's' || i % 8 AS shop"
    assert score_on_new_rows(db, "boosted_trees", columns, 2000) > 0.06  # of a possible 0.13


def test_more_rounds_of_adaboost_do_not_spoil_the_fit_of_a_skewed_label(db):
    columns = f"4 * {uniform(1)} + ln({uniform(2)} + 1e-6) ^ 2 / 3 AS y, {uniform(1)} AS a"
    first_tree = score_on_new_rows(db, "adaboost", columns, 3000, trees=1)
    assert score_on_new_rows(db, "adaboost", columns, 3000, trees=50) > first_tree - 0.01

    query = series(columns, 1, 3000)
    model = train(db, query, "adaboost", trees=50)
    curve = model.loss_curve["training"]
    assert len(curve) == model.record.counts["trees"] < 50
    assert curve[-1] == min(curve)
    assert model.metrics["rmse"] ** 2 == pytest.approx(curve[-1])
    assert model.evaluate(query)["rmse"] ** 2 == pytest.approx(curve[-1])


def test_one_level_that_stands_out_among_many_is_found(db):
    columns = f"(i % 500 = 7)::int * 2 + {uniform(1)} AS y, 's' || i % 500 AS shop"
    model = train(db, series(columns, 1, 4000), "decision_tree")
    shops = "SELECT unnest(ARRAY['s7', 's8']) AS shop"
    assert model.predict(shops) == pytest.approx([2.5, 0.5], abs=0.3)


@pytest.mark.parametrize("sampled", [200_000, 8000])
@pytest.mark.parametrize(
    ("rare", "neighbour", "others"),
    [
        (-99999, 0, "CASE WHEN i % 5 < 2 THEN 0 ELSE {} * 100 END"),
        (99999, 100, "CASE WHEN i % 5 < 2 THEN 100 ELSE {} * 100 END"),
        (-99999, 0.05, "{} * 100"),
        (-1, 0, "floor({} * 300)"),
        (49, 50, "CASE WHEN i % 5 < 2 THEN 50 ELSE 60 * (i % 2) + {} * 40 END"),
        (50, 50.1, "{} * 100"),
    ],
)
def test_a_rare_value_is_told_from_its_neighbour(db, monkeypatch, sampled, rare, neighbour, others):
    monkeypatch.setattr("joinfit.engine.models.trees.binning._SAMPLE_ROWS", sampled)
    x = f"CASE WHEN i % 1500 = 0 THEN {rare} ELSE {others.format(uniform(1))} END"
    query = series(f"10 * (i % 1500 = 0)::int AS y, {x} AS x", 1, 30_000)
    predicted = train(db, query, "decision_tree").predict(
        f"SELECT unnest(ARRAY[{rare}, {neighbour}]) AS x"
    )
    assert predicted == pytest.approx([10, 0], abs=1.5)


@every_type
@pytest.mark.parametrize("sql_type", ["int", "float8"])
def test_a_label_of_0_and_1_is_a_class(db, model_type, sql_type):
    query = series(f"({uniform(1)} < i / 600.0)::int::{sql_type} AS y, i AS x", 1, 600)
    model, asked = (train(db, query, model_type, task=task) for task in (None, "classification"))
    assert model.classes == [0, 1]
    assert model.evaluate(query) == asked.evaluate(query)
    assert train(db, query, model_type, task="regression").classes is None
    assert train(db, f"{query} UNION ALL SELECT 2, 0", model_type).classes is None


@every_type
@pytest.mark.parametrize("label", ["i % 3 + i % 20 / 5 + i % 7 / 6", "i % 20 + i % 3 > i % 23"])
def test_counts_give_the_model_of_the_rows_that_they_count(db, model_type, label):
    listed = series(f"{label} AS y, i % 3 AS x, 'c' || i % 20 AS c", 1, 20_000)
    counted = f"SELECT *, count(*) AS n FROM ({listed}) q GROUP BY 1, 2, 3"
    cells = f"{listed} WHERE i <= 60"
    options = {"feature_fraction": 1} if model_type == "random_forest" else {}
    expected = train(db, listed, model_type, **options).scores(cells)
    found = train(db, counted, model_type, sample_weight="n", **options).scores(cells)
    assert np.allclose(found, expected, atol=0.05 if model_type == "random_forest" else 1e-6)


@pytest.mark.parametrize(
    ("columns", "refused"),
    [
        ("'c' || i % 900 AS y, 's' || i % 5000 AS shop", "histograms"),
        (f"'c' || i % 300 AS y, {uniform(1)} AS x", "a (model|tree)"),
    ],
)
def test_what_cannot_fit_in_memory_limit_is_refused(db, columns, refused):
    with pytest.raises(LimitError, match=refused):
        train(db, series(columns, 1, 15_000), "random_forest", trees=5000, memory_limit="64MB")

"""Which rows are held out, what is measured on them, and how the penalty is chosen."""

import numpy as np
import pytest

from joinfit.errors import DataError, Error
from tests.engine.join.reference import Join, assert_weights, train, weights_of

pytestmark = pytest.mark.usefixtures("shop")
DATED = "SELECT y, qty, price, kind, day FROM sales JOIN items USING (item)"
BY_TIME = {"split_column": "day", "eval_from": "2024-01-24", "eval_fraction": None}


def levels_trained_on(db, query, **options):
    """The levels of column k that a model knows if it is not refitted, and its counts."""
    model = train(db, query, categorical=["k"], refit=False, **{"eval_fraction": 0.3} | options)
    return [row.category for row in model.weights() if row.feature == "k"], model.record.counts


def assert_held_out_metrics(model, training, held_out):
    weights = training.ridge(model.l2_reg)
    error = np.mean((held_out.predict(weights, training) - held_out.label) ** 2)
    assert "held-out" in model.metrics["on"]
    assert model.metrics["rows"] == model.record.counts["held_out_rows"] == len(held_out.label)
    assert model.metrics["rmse"] == pytest.approx(np.sqrt(error))
    assert model.metrics["r2"] == pytest.approx(1 - error / held_out.label.var())


@pytest.mark.parametrize("l2_reg", [0.1, None])
def test_a_split_by_time_learns_nothing_from_the_later_rows(pg, db, l2_reg):
    pg.execute("UPDATE sales SET qty = qty + 50, item = 31 - item WHERE day >= '2024-01-24'")
    early, late = (Join.of(pg, f"{DATED} WHERE day {op} '2024-01-24'") for op in ("<", ">="))
    model = train(db, DATED, l2_reg=l2_reg, refit=False, **BY_TIME)
    assert_weights(model, early.ridge(model.l2_reg))
    assert_held_out_metrics(model, early, late)

    refitted = train(db, DATED, l2_reg=l2_reg, **BY_TIME)
    assert_weights(refitted, Join.of(pg, DATED).ridge(model.l2_reg))
    assert_held_out_metrics(refitted, early, late)

    pg.execute("UPDATE sales SET y = 1000 * random() WHERE day >= '2024-01-24'")
    assert train(db, DATED, l2_reg=l2_reg, **BY_TIME).l2_reg == model.l2_reg


def test_a_time_that_splits_nothing_is_refused(db):
    for eval_from in ("2023-01-01", "2025-01-01"):
        with pytest.raises(DataError, match="eval_from"):
            train(db, DATED, **BY_TIME | {"eval_from": eval_from})
    with pytest.raises(Error, match="someday"):
        train(db, DATED, **BY_TIME | {"eval_from": "someday"})


@pytest.mark.parametrize(
    "query",
    [
        "SELECT y, id AS k, stars FROM reviews JOIN sales USING (item)",
        "SELECT y, id AS k, stars FROM reviews LEFT JOIN sales USING (item)",
        "SELECT y, id AS k, stars FROM reviews JOIN keyless USING (item)",
        "SELECT y, id AS k, stars FROM reviews FULL JOIN sales USING (item)",
        "SELECT * FROM (SELECT y, id AS k, stars FROM reviews JOIN sales USING (item)) q",
        "SELECT y, id AS k, rank() OVER (ORDER BY stars) FROM reviews JOIN sales USING (item)",
        "SELECT y, id AS k, stars FROM reviews JOIN sales USING (item) LIMIT 100000",
        "SELECT y, id AS k, stars FROM reviews JOIN sales USING (item) WHERE random() < 2",
        "SELECT y, id AS k, stars FROM reviews JOIN sales USING (item) WHERE stars < 3"
        " UNION ALL SELECT y, id, stars FROM sales JOIN reviews USING (item) WHERE stars >= 3",
        "SELECT price AS y, item AS k, qty FROM sales JOIN items USING (item)",
    ],
    ids=range(10),
)
def test_a_row_that_the_join_repeats_stays_on_one_side(pg, db, query):
    pg.execute("CREATE TABLE keyless AS TABLE sales")
    join = Join.of(pg, query, categorical=["k"])
    levels, counts = levels_trained_on(db, query)
    trained = np.isin(join.categories["k"], levels)
    assert 0.1 < 1 - trained.mean() < 0.5
    assert counts["held_out_rows"] == (~trained).sum()


def test_split_by_keeps_groups_whole(pg, db):
    query = "SELECT y, qty, city AS k FROM sales JOIN stores USING (store)"
    levels, _ = levels_trained_on(db, query, split_by=["k"])
    join = Join.of(pg, query)
    trained = np.isin(join.categories["k"], levels)
    model = train(db, query, split_by=["k"], eval_fraction=0.3)
    assert_held_out_metrics(model, join.where(trained), join.where(~trained))
    assert_weights(model, join.ridge(0.1))


@pytest.mark.parametrize("key", ["", "ALTER TABLE sorted ADD PRIMARY KEY (id)"])
def test_the_split_depends_on_the_seed_and_not_on_row_order(pg, db, key):
    def trained_on(order, **options):
        pg.execute("DROP TABLE IF EXISTS sorted")
        pg.execute(f"CREATE TABLE sorted AS TABLE sales ORDER BY {order}; {key}")
        return levels_trained_on(db, "SELECT y, id AS k FROM sorted", **options)[0]

    first = trained_on("y")
    assert len(first) == pytest.approx(0.7 * 1176, rel=0.1)
    assert trained_on("id DESC", execution="client") == first
    assert trained_on("y", seed=1) != first


def test_a_tenth_is_held_out_by_default_but_none_of_a_few_rows(db):
    query = "SELECT y, qty FROM sales WHERE y IS NOT NULL ORDER BY id LIMIT {}"
    few, enough = (train(db, query.format(rows), eval_fraction=None) for rows in (499, 500))
    assert few.record.counts["held_out_rows"] == 0
    assert "training" in few.metrics["on"]
    assert 25 < enough.record.counts["held_out_rows"] < 75
    assert train(db, query.format(100), eval_fraction=0.2).record.counts["held_out_rows"] > 0


def test_a_label_of_few_values_is_held_out_evenly(pg, db):
    """A view that aggregates, or a table with no key, gives the split only its values to hash."""
    for query in (
        "SELECT stars AS y, price FROM reviews JOIN items USING (item), generate_series(1, 9)",
        "SELECT DISTINCT (qty > 4)::int AS y, id FROM sales",
    ):
        counts = train(db, query, eval_fraction=0.3).record.counts
        assert 0.1 < counts["held_out_rows"] / counts["rows"] < 0.5


@pytest.mark.parametrize(
    "query",
    [
        "SELECT y, k FROM coarse",
        "SELECT y, k, price FROM coarse JOIN items USING (item)",
        "SELECT max(y) AS y, k FROM coarse GROUP BY 2, id",
        "SELECT y, k FROM (SELECT y, k, id FROM coarse GROUP BY (y, k), 3) q",
        "SELECT y, k FROM (SELECT DISTINCT y, k, id FROM coarse) q",
    ],
    ids=range(5),
)
def test_rows_of_few_kinds_are_held_out_one_by_one(pg, db, query):
    pg.execute("""
        CREATE TABLE coarse AS
        SELECT i AS id, (hashint4(i) % 3 = 0)::int AS y, 'k' || i % 4 AS k, 1 + i % 3 AS item
        FROM generate_series(1, 5000) i""")
    for seed in range(4):
        model = train(db, query, eval_fraction=0.1, seed=seed)
        assert 400 < model.record.counts["held_out_rows"] < 600
        assert model.metrics["rmse"] == pytest.approx(np.sqrt(2 / 9), rel=0.06)
    for model_type in ("naive_bayes", "logistic_reg", "boosted_trees"):
        model = db.train(None, query, model_type=model_type, label="y")
        assert 400 < model.metrics["rows"] < 600


def test_copies_in_a_table_with_no_key_stay_together(pg, db):
    pg.execute("CREATE TABLE t AS SELECT i % 7 AS y, i AS k FROM generate_series(1, 90) i, items")
    levels, counts = levels_trained_on(db, "TABLE t")
    assert counts["held_out_rows"] == counts["rows"] / 90 * (90 - len(levels)) > 0


def test_the_default_penalty_is_small_for_signal_and_large_for_noise(pg, db):
    pg.execute("""
        CREATE TABLE t AS SELECT random() AS x, random() AS noise, 'level ' || i % 300 AS g
        FROM generate_series(1, 900) i
    """)
    signal = train(db, "SELECT 5 * x + noise / 100 AS y, x FROM t", l2_reg=None)
    assert weights_of(signal)["x", None] == pytest.approx(5, rel=2e-3)
    query = "SELECT noise AS y, x, g FROM t"
    noise = train(db, query, l2_reg=None, eval_fraction=None)
    assert noise.l2_reg > 100 * signal.l2_reg
    assert noise.metrics["r2"] > -0.1
    assert_weights(noise, Join.of(pg, query).ridge(noise.l2_reg))


def test_the_default_penalty_respects_groups(pg, db):
    """x only tells the groups apart, which helps within a group and harms in a new one."""
    pg.execute("""
        CREATE TABLE t AS
        SELECT g, y + random() / 100 AS y, x
        FROM (SELECT g, random() AS y,
                     ARRAY(SELECT random() + 0 * g FROM generate_series(1, 25)) AS x
              FROM generate_series(1, 40) g) groups, generate_series(1, 30)
    """)
    options = {"l2_reg": None, "id_columns": ["g"]}
    by_row = train(db, "TABLE t", **options)
    assert train(db, "TABLE t", split_by=["g"], **options).l2_reg > 30 * by_row.l2_reg


def test_a_split_column_may_fail_on_rows_that_the_join_drops(pg, db):
    pg.execute("""DROP TABLE IF EXISTS readings, sensors;
        CREATE TABLE readings AS SELECT i AS id, i % 50 AS n, sin(i) AS y
        FROM generate_series(1, 500) i;
        CREATE TABLE sensors AS SELECT id FROM readings WHERE n > 0""")
    query = "SELECT y, ln(n) AS s FROM readings JOIN sensors USING (id)"
    options = {"model_type": "linear_reg", "label": "y", "split_column": "s", "eval_from": 3.7}
    assert db.train(None, query, **options).record.counts["held_out_rows"] == 90

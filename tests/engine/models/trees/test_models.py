"""The four types as users meet them: options, records, awkward data, and scoring."""

import numpy as np
import pytest

import joinfit
from joinfit.engine.models.trees import estimators
from joinfit.engine.progress import Progress
from joinfit.errors import DataError, OptionError, Timeout
from tests.engine.models.trees.reference import EXACT, FEATURES, SNOWFLAKE, one_hot, query

TYPES = ["decision_tree", "random_forest", "boosted_trees", "adaboost"]


def train(db, select, model_type="boosted_trees", name=None, **options):
    few = {} if model_type == "decision_tree" else {"trees": 10}
    return db.train(name, select, model_type=model_type, **EXACT | few | options)


def series(columns, rows=1000):
    return f"SELECT {columns} FROM generate_series(1, {rows}) i"


@pytest.mark.parametrize("model_type", TYPES)
@pytest.mark.parametrize("label", ["y", "two", "five"])
def test_a_stored_model_scores_as_it_was_measured_and_as_its_sql(db, pg, model_type, label):
    name, select = f"{model_type}_{label}", query(label, f"id, {FEATURES}")
    train(db, select, model_type, name, id_columns="id", max_depth=5)
    model = db.model(name)
    metric = "rmse" if label == "y" else "log_loss"
    assert model.evaluate(select)[metric] == pytest.approx(model.metrics[metric], rel=1e-9)
    assert model.metrics[metric] < 0.8 * model.metrics["baseline"][metric]
    assert sum(model.importances.values()) == pytest.approx(1)

    # Halves are ties with thresholds.
    odd = (
        "id, nullif(x, 7) + 0.5 AS x, warmth, wealth, price, kind, replace(region, '1', '?') region"
    )
    new = f"{query(label, odd)} WHERE id <= 300 ORDER BY id"
    found = sorted(pg.execute(f"SELECT id, prediction FROM ({model.to_sql(new)}) q".encode()))
    assert [value for _, value in found] == pytest.approx(list(model.predict(new)), abs=1e-9)


@pytest.mark.parametrize(("label", "metric"), [("y", "rmse"), ("five", "log_loss")])
def test_the_loss_curves_end_at_the_losses_of_the_two_parts(db, label, metric):
    select = query(label, f"id, {FEATURES}")
    split = {"split_column": "id", "eval_from": 2500, "eval_fraction": None, "id_columns": "id"}
    model = train(db, select, refit=False, row_fraction=0.5, **split)
    curve, power = model.loss_curve, 1 + (label == "y")
    for part, rows in (("training", "id < 2500"), ("held_out", "id >= 2500")):
        loss = model.evaluate(f"{select} WHERE {rows}")[metric] ** power
        assert curve[part][-1] == pytest.approx(loss)
    assert model.metrics[metric] ** power == pytest.approx(curve["held_out"][-1])
    assert len(curve["training"]) == 10
    assert (np.diff(curve["training"]) < 0).all()


@pytest.mark.parametrize("model_type", ["decision_tree", "boosted_trees", "adaboost"])
def test_a_refit_of_few_rows_is_the_model_of_them_all(db, model_type):
    refitted = train(db, query(), model_type, eval_fraction=0.3)
    assert (
        refitted.metrics == train(db, query(), model_type, eval_fraction=0.3, refit=False).metrics
    )
    assert refitted.record.counts["refitted_rows"] == 3000
    assert refitted.predict(query()) == pytest.approx(
        train(db, query(), model_type).predict(query())
    )


@pytest.mark.parametrize(
    ("model_type", "label"), [("boosted_trees", "y"), ("random_forest", "five")]
)
def test_a_refit_of_many_rows_keeps_the_splits_and_fits_the_leaves_to_all(
    db, frame, monkeypatch, model_type, label
):
    monkeypatch.setattr(estimators, "ROWS_TO_KEEP_SPLITS", 0)
    select = query(label)
    options = {"eval_fraction": 0.3, "trees": 1, "max_depth": 3, "row_fraction": 1}
    options |= {"learning_rate": 1, "l2_reg": 0} if label == "y" else {}
    first, refitted = (train(db, select, model_type, refit=r, **options) for r in (False, True))
    assert refitted.metrics == first.metrics
    assert refitted.record.parameters["refitted"] == "leaves"
    y = frame(select)["y"]
    targets = y.to_numpy()[:, None] if label == "y" else one_hot(y)
    _, leaves = np.unique(first.scores(select), axis=0, return_inverse=True)
    means = np.array([targets[leaves == leaf].mean(axis=0) for leaf in range(8)])
    assert refitted.scores(select) == pytest.approx(means[leaves])


def test_refitted_leaves_follow_their_own_scores(db, monkeypatch):
    monkeypatch.setattr(estimators, "ROWS_TO_KEEP_SPLITS", 0)
    select = series("'c' || i * i % 7 % 3 AS y, i % 2 AS x, i AS id")  # one split is all there is
    options = {"id_columns": "id", "learning_rate": 0.5}
    refitted, whole = (train(db, select, eval_fraction=f, **options) for f in (0.4, 0))
    assert refitted.predict_proba(select) == pytest.approx(whole.predict_proba(select), abs=1e-6)


@pytest.mark.parametrize("model_type", ["decision_tree", "boosted_trees", "adaboost"])
def test_weights_are_as_many_copies_of_the_row(db, model_type):
    options = {"min_leaf_rows": 1, "max_depth": 3}
    options |= {"l2_reg": 1} if model_type == "boosted_trees" else {}
    features, copies = "x, warmth, wealth, price", "w * CASE two WHEN 'low' THEN 2 ELSE 1 END"
    select = query("two", f"w, {features}")
    weighted = train(db, select, model_type, sample_weight="w", class_weight={"low": 2}, **options)
    copied = query("two", features, f"{SNOWFLAKE}, generate_series(1, {copies})")
    expected = train(db, copied, model_type, **options).predict_proba(select)
    assert weighted.predict_proba(select) == pytest.approx(expected)


def test_the_defaults_do_not_depend_on_the_weights_unit(db):
    plain, tiny = (query("two", f"w * {unit} AS w, {FEATURES}") for unit in (1, 1e-9))
    expected = train(db, plain, sample_weight="w").predict_proba(plain)
    assert train(db, tiny, sample_weight="w").predict_proba(plain) == pytest.approx(expected)


def test_a_forest_beats_its_trees_on_held_out_rows(db):
    tree, forest = (
        train(db, query(), "random_forest", trees=trees, eval_fraction=0.3) for trees in (1, 30)
    )
    assert forest.metrics["rmse"] < 0.85 * tree.metrics["rmse"]


def test_task_reads_an_integer_label_as_classes(db):
    select = series("i % 3 * 10 AS y, i % 6 AS x")
    assert train(db, select).classes is None
    model = train(db, select, task="classification")
    assert model.classes == [0, 10, 20]
    assert list(model.predict("SELECT 4 AS x UNION ALL SELECT 2")) == [10, 20]
    with pytest.raises(OptionError, match="task = 'classification'"):
        train(db, select, class_weight="balanced")


def test_either_class_may_be_the_positive_one(db):
    high, low = (train(db, query("two"), positive_class=name) for name in ("high", "low"))
    assert high.predict_proba(query()) == pytest.approx(low.predict_proba(query()))


def test_thousands_of_levels_are_split_and_rare_ones_go_with_the_unseen(db):
    level = "CASE WHEN i % 50 = 0 THEN -i ELSE i % 1499 END"
    select = series(f"2 * ({level} % 3 = 1)::int AS y, {level} AS c, 'row ' || i AS id", 30_000)
    model = train(db, select, "decision_tree", categorical="c", max_depth=1)
    assert model.metrics["rmse"] < 1e-9
    assert model.evaluate(select)["rmse"] < 1e-9
    assert model.predict("SELECT 5000 AS c, '' AS id") == pytest.approx([0], abs=1e-9)
    assert any('"id" is not used' in notice for notice in model.notices)


def test_null_is_split_from_numbers_and_else_follows_most_rows(db):
    select = series("(i % 4 = 0)::int AS y, CASE WHEN i % 4 > 0 THEN i END AS x")
    model = train(db, select, "decision_tree", max_depth=1)
    assert model.predict("SELECT unnest('{NULL, 1e300, -5}'::float8[]) AS x") == pytest.approx(
        [1, 0, 0], abs=1e-9
    )
    for cut, most in ((100, 1), (900, 0)):
        model = train(db, series(f"(i > {cut})::int AS y, i AS x"), "decision_tree", bins=1000)
        assert model.predict("SELECT NULL::int AS x") == pytest.approx([most], abs=1e-9)


def test_a_value_that_the_sample_misses_still_has_a_bin(db, monkeypatch):
    monkeypatch.setattr("joinfit.engine.models.trees.binning._SAMPLE_ROWS", 10)
    select = series("2 * (i = 77)::int AS y, (i = 77)::int AS x")
    assert train(db, select, "decision_tree", min_leaf_rows=1).metrics["rmse"] < 1e-9


@pytest.mark.parametrize(
    "columns",
    [
        "4e9 + i % 2 AS y, 4e9 + i % 2 AS x",
        "1e-100 * (i % 2) AS y, 1 + 1e-12::float8 * (i % 2) AS x",
        "1e100 * (i % 2) AS y, 1.7e308 * (2 * (i % 2) - 1) AS x",
    ],
)
def test_scale_does_not_matter(db, columns):
    assert train(db, series(columns), "decision_tree").evaluate(series(columns))[
        "r2"
    ] == pytest.approx(1)


@pytest.mark.parametrize("model_type", TYPES)
def test_with_nothing_to_split_on_the_model_is_the_mean(db, model_type):
    useless = "i::float8 AS y, 1 AS one, NULL::int AS none, 'a' AS level"
    model = train(db, series(useless, 99), model_type)
    assert model.predict(series(useless, 1)) == pytest.approx([50], abs=3)
    for words in ('"one" is constant', '"none" is NULL', '"level" has only', "is a constant"):
        assert any(words in notice for notice in model.notices)
    for select in ("SELECT 7 AS y, 1 AS x", series("7 AS y, i"), series("7 AS y")):
        assert train(db, select, model_type).predict(select)[0] == 7
    alone = series("i % 4 = 0 AS y")
    shares = train(db, alone, model_type).predict_proba(alone)[0]
    assert shares == pytest.approx([0.75, 0.25], abs=0.03)


@pytest.mark.parametrize("model_type", TYPES)
def test_separable_classes_give_a_finite_model(db, model_type):
    select = series("i > 500 AS y, i / 10.0 > 50 AS x")
    options = (
        {"trees": 60, "l2_reg": 0, "learning_rate": 1} if model_type == "boosted_trees" else {}
    )
    assert train(db, select, model_type, **options).metrics["accuracy"] == 1


def test_a_label_whose_square_overflows_is_refused(db):
    with pytest.raises(DataError, match="too large"):
        train(db, series("1e200 * i AS y, i"))


def test_a_sampled_join_is_recorded(db):
    select = query(source=f"{SNOWFLAKE}, generate_series(1, 100) repeats")
    model = train(db, select, max_listed_rows=5000)
    assert model.record.counts["rows"] == 300_000
    assert model.record.counts["sampled_rows"] == pytest.approx(5000, abs=2)
    assert any("uniform sample" in notice for notice in model.notices)


def test_a_timeout_stops_the_growing(dsn):
    class Rounds(Progress):
        done = 0

        def advance(self, units):
            self.done += units

    with joinfit.connect(dsn, progress=(rounds := Rounds())) as db, pytest.raises(Timeout):
        train(db, query("five"), trees=100_000, timeout=0.5)
    assert rounds.done < 100_000

"""What every table model type does in the same way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from joinfit.errors import DataError, OptionError

TREES = ["decision_tree", "random_forest", "boosted_trees", "adaboost"]
CLASSIFIERS = ["logistic_reg", "svm", "naive_bayes", *TREES]
REGRESSIONS = ["linear_reg", "polynomial_reg", "factorization_machine", "poisson_reg", *TREES]
JOIN = "FROM sale JOIN shop USING (shop)"


def train(db, model_type, select, **options):
    few = {"trees": 3} if model_type in TREES[1:] else {}
    return db.train(None, select, model_type=model_type, **few | options)


@pytest.mark.parametrize(
    ("model_type", "classes"),
    [*((each, False) for each in (*REGRESSIONS, "pca")), *((each, True) for each in CLASSIFIERS)],
)
def test_held_out_rows_have_no_say(db, model_type, classes):
    def select(held):
        label = f"CASE WHEN {held} THEN 50 ELSE noise + price END" + " > 1" * classes
        return f"""SELECT id, {label} AS label, CASE WHEN {held} THEN 1 / noise ELSE x1 END AS x,
            CASE WHEN {held} THEN 'new' || id ELSE 'old' || id % 3 END AS kind, size,
            CASE WHEN {held} THEN 99 ELSE w END AS w {JOIN} ORDER BY id"""

    options = {"split_column": "id", "eval_from": 300, "id_columns": "id", "refit": False}
    one, other = (
        train(db, model_type, select(held), sample_weight="w", **options).scores(select("false"))
        for held in ("false", "id >= 300")
    )
    assert_allclose(one, other, atol=1e-4)


@pytest.mark.parametrize("model_type", [t for t in TREES if t != "random_forest"])
def test_trees_that_are_grown_again_are_those_of_all_the_rows(db, model_type):
    select = f"SELECT id, noise + id / 100 AS label, x1, size {JOIN} ORDER BY id"
    refitted = train(db, model_type, select, split_column="id", eval_from=300, bins=1000)
    whole = train(db, model_type, select, eval_fraction=0, bins=1000)
    assert_allclose(refitted.predict(select), whole.predict(select), 1e-9)


@pytest.mark.parametrize(
    ("model_type", "option"),
    [
        ("pca", {"l2_reg": 1}),
        ("pca", {"fit_intercept": False}),
        ("naive_bayes", {"l2_reg": 1}),
        ("naive_bayes", {"fit_intercept": False}),
        ("svm", {"threshold": 0.9}),
        ("adaboost", {"l2_reg": 1}),
        ("decision_tree", {"standardize": False}),
        ("boosted_trees", {"fit_intercept": False}),
    ],
)
def test_a_shared_option_with_no_effect_gets_a_notice(db, model_type, option):
    select = f"SELECT noise > price AS label, price, size {JOIN} ORDER BY id"
    plain, model = train(db, model_type, select), train(db, model_type, select, **option)
    added = [notice for notice in model.notices if notice not in plain.notices]
    assert added == [f"option {next(iter(option))} has no effect on this type of model"]
    assert np.array_equal(model.predict(select), plain.predict(select))


def test_l2_reg_draws_a_trees_leaves_towards_the_mean(db):
    rows = "AS label, (i > 10)::int AS x FROM generate_series(1, 40) i"
    select = f"SELECT (i > 10)::int {rows}"
    shrunk = [10 * 0.75 / 20, (30 + 10 * 0.75) / 40]
    model = train(db, "decision_tree", select, l2_reg=10, task="regression")
    assert_allclose(model.predict(select)[[0, -1]], shrunk)
    model = train(db, "decision_tree", select, l2_reg=10, task="classification")
    assert_allclose(model.predict_proba(select)[[0, -1], 1], shrunk)


@pytest.mark.parametrize("model_type", CLASSIFIERS)
def test_a_measurement_is_not_taken_for_classes(db, model_type):
    task = {"task": "classification"} if model_type in TREES else {}
    with pytest.raises(DataError, match="600 values, with fractions among them"):
        train(db, model_type, "SELECT noise AS label, x1 FROM sale", **task)


def test_fractions_are_classes_if_they_are_few_or_named_so(db):
    assert len(train(db, "naive_bayes", "SELECT price AS label, x1 FROM sale").classes) == 11
    select = "SELECT id % 30 / 2.0 AS label, x1 FROM sale"
    assert len(train(db, "naive_bayes", select, categorical="label").classes) == 30


@pytest.mark.parametrize("model_type", CLASSIFIERS)
def test_a_class_that_only_held_out_rows_have_gets_a_notice(db, model_type):
    select = "SELECT id > 590 AS label, id, x1 FROM sale"
    model = train(db, model_type, select, split_column="id", eval_from=500)
    assert any(notice.endswith("never saw them: 'true'") for notice in model.notices)


@pytest.mark.parametrize("model_type", CLASSIFIERS)
def test_duplicate_and_one_level_columns_are_named(db, model_type):
    select = f"""SELECT noise > 0.5 AS label, x1, x1 AS x2, code, code AS again, 'a'::text AS one,
        price, CASE WHEN id = 302 THEN 7 ELSE price END AS nearly {JOIN}"""
    notices = train(db, model_type, select).notices
    assert {notice for notice in notices if notice.startswith("column")} == {
        'column "x2" duplicates "x1"',
        'column "again" duplicates "code"',
        'column "one" has only one level',
    }


def test_a_real_column_scores_alike_from_a_frame(db):
    select = "SELECT noise AS label, (1000 + noise)::real AS x FROM sale ORDER BY id"
    model = train(db, "linear_reg", select)
    assert_allclose(model.predict(db.execute(select).to_pandas()), model.predict(select), 1e-9)


def test_mistakes_in_scoring_say_what_to_do(db):
    select = "SELECT width_bucket(noise, 0, 1, 3) AS label, price FROM sale"
    model = train(db, "decision_tree", select)
    with pytest.raises(OptionError, match="task = 'classification'"):
        model.predict_proba(select)
    with pytest.raises(DataError, match=r"a query, or a data frame.*ndarray is neither"):
        model.predict(np.zeros((2, 1)))


@pytest.mark.parametrize(
    ("model_type", "option", "owner"),
    [("logistic_reg", "l1_reg", "linear_reg"), ("linear_reg", "class_weight", "naive_bayes")],
)
def test_another_types_option_is_not_taken_for_a_misspelling(db, model_type, option, owner):
    with pytest.raises(OptionError, match=f"has no option {option}, which is for {owner}"):
        train(db, model_type, "SELECT 1 AS label", **{option: 1})

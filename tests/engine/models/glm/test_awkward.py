"""Known answers, awkward data, and what the solver says when it cannot finish."""

import time

import numpy as np
import pytest

from joinfit.errors import DataError, OptionError, Timeout, TrainingError

SERIES = "FROM generate_series(0, 399) i"
ODDS = f"SELECT i / 2 % 4 < 2 + i % 2 AS y, i % 2 AS x {SERIES}"  # 1 to 1, and 3 to 1


def train(db, sql, model_type="logistic_reg", **options):
    return db.train(None, sql, model_type=model_type, label="y", **options)


def weights(model):
    return [row.weight for row in model.weights()]


def test_log_odds(db):
    model = train(db, ODDS, l2_reg=0)
    assert model.converged
    assert weights(model) == pytest.approx([0, np.log(3)], abs=1e-5)
    flipped = train(db, ODDS, l2_reg=0, positive_class=False)
    assert weights(flipped) == pytest.approx([0, -np.log(3)], abs=1e-5)


def test_the_exponential_loss_has_half_the_log_odds_and_the_same_probabilities(db):
    model = train(db, ODDS, l2_reg=0, loss="exponential")
    assert weights(model) == pytest.approx([0, np.log(3) / 2], abs=1e-5)
    assert model.predict_proba("SELECT 1 AS x")[0] == pytest.approx([0.25, 0.75], abs=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_probabilities_of_three_classes(db, loss):
    model = train(db, f"SELECT least(i % 5, 2) AS y {SERIES}", loss=loss)
    assert model.predict_proba("SELECT 1")[0] == pytest.approx([0.2, 0.2, 0.6], abs=1e-4)


def test_a_large_offset_does_not_change_the_slope(db):
    model = train(db, f"SELECT y, 4e9 + x AS x FROM ({ODDS}) q", l2_reg=0)
    assert weights(model)[1] == pytest.approx(np.log(3), abs=1e-5)


@pytest.mark.parametrize("l2_reg", [None, 0])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("options", [{}, {"loss": "exponential"}, {"model_type": "svm"}])
def test_separable_classes_give_finite_weights(db, options, classes, l2_reg):
    sql = f"SELECT i % {classes} AS y, (i % {classes})::text AS g, sin(i) AS x {SERIES}"
    model = train(db, sql, l2_reg=l2_reg, **options)
    assert np.abs(weights(model)).max() < 100
    assert model.metrics["accuracy"] == 1
    assert model.converged
    assert any("separable" in notice for notice in model.notices) == (l2_reg == 0)


@pytest.mark.parametrize("model_type", ["logistic_reg", "svm"])
def test_two_rows(db, model_type):
    sql = "SELECT * FROM (VALUES ('no', 1), ('yes', 2)) v (y, x)"
    assert train(db, sql, model_type).predict(sql).tolist() == ["no", "yes"]


def test_one_class_is_refused(db):
    with pytest.raises(DataError, match="needs two classes"):
        train(db, f"SELECT true AS y, i {SERIES}")


@pytest.mark.parametrize("model_type", ["poisson_reg", "factorization_machine"])
@pytest.mark.parametrize("l2_reg", [None, 0])
def test_columns_that_add_nothing_are_named(db, model_type, l2_reg):
    sql = f"""SELECT i % 7 AS y, sin(i) AS x, 1 - 3 * sin(i) AS twin, 0.1 AS fixed, 'a' AS one,
        NULL::int AS void, (i % 3)::text AS g, 'g' || i % 3 AS h {SERIES}"""
    model = train(db, sql, model_type, l2_reg=l2_reg)
    assert [notice for notice in model.notices if notice.startswith("column")] == [
        'column "fixed" is constant',
        'column "void" is NULL in every row',
        'column "one" has only one level',
        'column "twin" duplicates "x"',
        'column "h" duplicates "g"',
    ]
    assert np.abs(weights(model)).max() < 10


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_poisson_at_any_scale(db, scale):
    sql = f"SELECT {scale} * (1 + i % 2 * 2) * (i / 2 % 5) / 2.0 AS y, i % 2 AS x {SERIES}"
    model = train(db, sql, "poisson_reg", l2_reg=0)
    assert weights(model) == pytest.approx([np.log(scale), np.log(3)], abs=1e-4)


def test_poisson_labels(db):
    assert train(db, f"SELECT 0 AS y, i {SERIES}", "poisson_reg").predict("SELECT 1 AS i") < 1e-6
    with pytest.raises(DataError, match='"y" is -2 in some row'):
        train(db, f"SELECT i - 2 AS y, i {SERIES}", "poisson_reg")


def test_an_outlier_among_the_held_out_rows_does_not_spoil_the_refit(db):
    sql = f"SELECT 1 + i % 2 AS y, i % 2 + (i = 399)::int * 1e5 AS x, i {SERIES}"
    refitted = train(db, sql, "poisson_reg", split_column="i", eval_from=390)
    direct = train(db, sql, "poisson_reg")
    assert refitted.objective == pytest.approx(direct.objective, rel=1e-8)


def test_many_levels_stay_sparse(db):
    sql = """SELECT i % 7 + i % 3 > 4 AS y, (i % 35000)::text AS a, (i % 3003)::text AS b
        FROM generate_series(1, 70000) i"""
    # The level of b fixes the label, so a split would hold out whole levels, as copies.
    model = train(db, sql, memory_limit="64MB", eval_fraction=0)
    assert model.converged
    assert len(model.weights()) == 38004
    assert model.metrics["accuracy"] > 0.99


@pytest.mark.parametrize("model_type", ["logistic_reg", "svm"])
def test_it_says_when_it_has_not_converged(db, model_type):
    model = train(db, "SELECT y > 18 AS y, qty, item FROM sales", model_type, max_iterations=2)
    assert not model.converged
    assert any("did not converge in max_iterations = 2" in notice for notice in model.notices)
    steps, losses = model.record.arrays["loss_curve"].T
    assert steps.tolist() == [0, 1, 2]
    assert losses[-1] < losses[0]


def squared_hinge(scores, labels):
    shortfalls = np.maximum(1 - scores * labels, 0)
    return shortfalls**2, -2 * labels * shortfalls


def test_a_loss_of_ones_own(db):
    def logistic(scores, labels):
        return np.logaddexp(0, -scores * labels), -labels / (1 + np.exp(scores * labels))

    sql = "SELECT y > 18 AS y, qty, channel FROM sales"
    own = db.train("own", sql, model_type="logistic_reg", label="y", loss=logistic)
    assert weights(own) == pytest.approx(weights(train(db, sql)), abs=1e-4)
    assert db.model("own").record.options["loss"].endswith("logistic")
    three = train(db, f"SELECT i % 3 AS y, (i % 3)::text AS g {SERIES}", "svm", loss=squared_hinge)
    assert three.converged
    assert three.metrics["accuracy"] == 1


def test_a_robust_regression_of_ones_own(db):
    def huber(scores, labels):
        slopes = np.clip(scores - labels, -1, 1)
        return slopes * (scores - labels - slopes / 2), slopes, abs(slopes) < 1

    sql = f"SELECT 2 * i - 50 + (i % 50 = 25)::int * 1e4 AS y, i {SERIES}"
    model = train(db, sql, "poisson_reg", loss=huber, link="identity", l2_reg=0)
    assert model.converged
    assert weights(model) == pytest.approx([-50, 2], abs=0.05)


@pytest.mark.parametrize(
    ("loss", "fault"),
    [
        (lambda scores: scores, "raised TypeError"),
        (lambda s, y: 1 / 0, "raised ZeroDivisionError"),
        (lambda s, y: (s - y) ** 2, "returned 1 value"),
        (lambda s, y: (s, s, s, s), "returned 4 values"),
        (lambda s, y: (np.sum((s - y) ** 2), 2 * (s - y)), r"shape \(\) for 200 rows"),
        (lambda s, y: (s, [None] * len(s)), "returned object"),
        (lambda s, y: (s, [[1], [1, 2]]), "raised ValueError"),
        (lambda s, y: (np.log(s), 1 / s), "is not finite at the score"),
        (lambda s, y: ((s - y) ** 2, s - y), "its values change at a rate of"),
        ("huber", "unknown loss"),
    ],
)
def test_a_malformed_loss_is_refused(db, loss, fault):
    with pytest.raises(OptionError, match=fault):
        train(db, ODDS, loss=loss)


def test_a_loss_with_no_minimum_is_an_error(db):
    with pytest.raises(TrainingError, match="falls without limit"):
        train(db, f"SELECT 1 AS y, i {SERIES}", "poisson_reg", loss=lambda s, y: (-s, -y))


def test_the_timeout_ends_a_fit(db):
    def slow(scores, labels):
        time.sleep(0.05)
        return squared_hinge(scores, labels)

    with pytest.raises(Timeout):
        train(db, "SELECT y > 18 AS y, qty FROM sales", "svm", loss=slow, timeout=0.4)

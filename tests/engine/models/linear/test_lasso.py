import numpy as np
import pytest

from joinfit.engine.optim import lasso
from tests.engine.join.reference import Join, train, weights_of
from tests.engine.models.linear.helpers import objectives, sales, standardised

EVERYTHING = sales("y, x, z, noise, area, kind, shop, region")


@pytest.mark.parametrize(("l1_reg", "l2_reg"), [(0.3, 0), (0.01, 0), (5e-4, 0), (0.01, 0.05)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_objective_is_scikit_learns(pg, db, monkeypatch, l1_reg, l2_reg, fit_intercept):
    join = Join.of(pg, EVERYTHING)
    model = train(db, EVERYTHING, l1_reg=l1_reg, l2_reg=l2_reg, fit_intercept=fit_intercept)
    monkeypatch.setattr(lasso, "_FIRST_SET", 3)
    monkeypatch.setattr(lasso, "_DIRECT_WEIGHTS", 2)
    for each in (model, model.retune()):
        ours, theirs = objectives(each, *standardised(join), join.label)
        assert ours == pytest.approx(theirs, rel=1e-9)


def test_one_feature_is_soft_thresholded(pg, db):
    join = Join.of(pg, sales("y, x"))
    x, y = join.numbers["x"], join.label
    slope = np.cov(x, y, ddof=0)[0, 1] / x.std()
    found = weights_of(train(db, sales("y, x"), l1_reg=0.5, l2_reg=0))
    assert found["x", None] == pytest.approx((slope - 0.5) / x.std(), rel=1e-10)


def test_l1_reg_alone_is_the_lasso_and_its_zeros_are_exact(db):
    model = train(db, EVERYTHING, l1_reg=0.1, l2_reg=None, eval_fraction=0.2)
    weights = weights_of(model)
    assert model.l2_reg == 0
    assert weights["noise", None] == 0
    assert weights["x", None] > 0


def test_a_large_penalty_leaves_the_mean(pg, db):
    intercept, *others = train(db, EVERYTHING, l1_reg=100, l2_reg=0).weights()
    assert intercept.weight == pytest.approx(Join.of(pg, EVERYTHING).label.mean())
    assert not any(row.weight for row in others)


@pytest.mark.parametrize(
    "columns",
    ["y", "1 AS y, x", "y, 3 AS c, 'one' AS g", "y, x, x AS twin", "y, x, x + noise / 1e3 AS near"],
)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_degenerate_columns_meet_the_conditions_of_a_minimum(pg, db, columns, fit_intercept):
    query, l1_reg = sales(columns), 1e-7
    options = {"l1_reg": l1_reg, "l2_reg": 0, "standardize": False, "fit_intercept": fit_intercept}
    join, found = Join.of(pg, query), weights_of(train(db, query, **options))
    names, x = join.design()
    slopes = x.T @ (join.label - join.predict(found)) / len(x)
    for name, slope in zip(names, slopes, strict=True):
        expected = l1_reg * np.sign(found[name])
        assert slope == pytest.approx(expected, abs=5e-8 + l1_reg * (found[name] == 0))


def test_a_category_that_is_unique_in_each_row_stays_sparse(db):
    query = "SELECT sin(i) ^ 3 AS y, i FROM generate_series(1, 50000) i"
    found = weights_of(train(db, query, categorical=["i"], l1_reg=0.9 / 50_000, l2_reg=0))
    residuals = np.sin(np.arange(50_000) + 1) ** 3 - found["(intercept)", None]
    expected = residuals - residuals.clip(-0.9, 0.9)
    np.testing.assert_allclose([found["i", str(i + 1)] for i in range(50_000)], expected, atol=1e-8)

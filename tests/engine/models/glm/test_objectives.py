"""Each loss reaches the minimum that an independent solver finds on the flat join."""

import numpy as np
import pytest
from scipy import optimize
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.svm import SVC

from joinfit.engine.design import gram
from joinfit.engine.models.glm import solver
from tests.engine.models.glm import reference
from tests.engine.models.glm.reference import Flat

TWO, THREE, COUNT = "s.y > 18", "width_bucket(s.y, ARRAY[14, 22])", "floor(s.y / 4)"
STAR = """FROM sales s JOIN items i USING (item) JOIN stores t USING (store)
LEFT JOIN cities c USING (city)"""
MANY = f"{STAR} JOIN reviews r ON r.item = s.item"
FEATURES = "s.qty, s.channel, i.price, i.kind, t.area, c.people, c.country"
WEIGHT = ", (1 + i.stock) / 3.0 AS w"
L2 = 1e-3


def query(label, extra="", source=STAR):
    return f"SELECT {label} AS y, {FEATURES}{extra} {source}"


def train(db, sql, model_type="logistic_reg", **options):
    options = {"l2_reg": L2, "eval_fraction": 0, "label": "y"} | options
    weight = "w" if " AS w" in sql else None
    model = db.train(None, sql, model_type=model_type, sample_weight=weight, **options)
    assert model.converged
    return model


def assert_minimum(model, flat, loss, intercepts, weights, within=1e-8):
    ours = flat.objective(loss, model.l2_reg, *flat.weights_of(model))
    assert ours == pytest.approx(model.objective, rel=1e-9)
    assert ours == pytest.approx(
        flat.objective(loss, model.l2_reg, intercepts, weights), rel=within
    )


def assert_logistic(model, flat, intercept=True):
    peer = LogisticRegression(
        C=1 / (model.l2_reg * flat.w.sum()), solver="newton-cg", tol=1e-11, fit_intercept=intercept
    ).fit(flat.x, flat.y, flat.w)
    assert_minimum(model, flat, reference.logistic, peer.intercept_, peer.coef_.T)
    return peer


@pytest.mark.parametrize("label", [TWO, THREE])
@pytest.mark.parametrize("extra", ["", WEIGHT])
def test_logistic(db, pg, label, extra):
    sql = query(label, extra, f"{STAR} WHERE s.y IS NOT NULL ORDER BY s.id")
    model, flat = train(db, sql), Flat(pg, sql)
    peer = assert_logistic(model, flat)
    np.testing.assert_allclose(model.predict_proba(sql), peer.predict_proba(flat.x), atol=1e-3)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
def test_scaling_and_intercept(db, pg, standardize, intercept):
    model = train(db, query(TWO), standardize=standardize, fit_intercept=intercept)
    assert_logistic(model, Flat(pg, query(TWO), (), standardize, intercept), intercept)


def test_the_refit_is_the_fit_to_every_row(db, pg):
    model = train(db, query(THREE), eval_fraction=0.3, l2_reg=None)
    flat = Flat(pg, query(THREE))
    assert model.l2_reg == 1 / len(flat.y)
    assert model.metrics["on"] == "held-out rows"
    assert_logistic(model, flat)


def test_class_weights_multiply_sample_weights(db, pg):
    sql = query(THREE, WEIGHT)
    flat = Flat(pg, sql)
    flat.w = flat.w / np.bincount(flat.y, flat.w)[flat.y]
    assert_logistic(train(db, sql, class_weight="balanced"), flat)


@pytest.mark.parametrize(
    "sql",
    [
        query(TWO, ", r.stars, r.source", MANY),
        f"{query(TWO)} UNION ALL {query('s.y > 12', source=MANY)}",
    ],
    ids=["many-to-many", "union"],
)
def test_other_shapes_of_join(db, pg, sql):
    assert_logistic(train(db, sql), Flat(pg, sql))


def test_streamed_sampled_and_previewed_passes_reach_the_same_minimum(db, pg, monkeypatch):
    monkeypatch.setattr(gram, "_SMALL_SAMPLE", 100)
    monkeypatch.setattr(gram, "_MAX_CORE", 8)
    monkeypatch.setattr(solver, "_PREVIEW_ROWS", 200)
    monkeypatch.setattr(solver, "_PREVIEW_ROWS_PER_WEIGHT", 1)
    sql = query(TWO, ", r.stars, r.source", MANY)
    assert_logistic(train(db, sql, memory_limit="100kB"), Flat(pg, sql))


@pytest.mark.parametrize("extra", ["", WEIGHT])
@pytest.mark.parametrize("label", [TWO, THREE])
def test_svm(db, pg, label, extra):
    sql = query(label, extra)
    model, flat = train(db, sql, "svm"), Flat(pg, sql)
    peers = [
        SVC(C=1 / (L2 * flat.w.sum()), kernel="linear", tol=1e-5).fit(
            flat.x.toarray(), flat.y == each, flat.w
        )
        for each in ([True] if label == TWO else range(3))
    ]
    intercepts, weights = [p.intercept_[0] for p in peers], np.vstack([p.coef_ for p in peers]).T
    ours = flat.objective(reference.hinge, L2, *flat.weights_of(model))
    assert ours == pytest.approx(model.objective, rel=1e-9)
    # The peer stops short of the minimum: its kernel is of single precision.
    assert 1 - 1e-4 < ours / flat.objective(reference.hinge, L2, intercepts, weights) < 1 + 2e-7


@pytest.mark.parametrize("most", [10**6, 10], ids=["listed", "factorised"])
def test_poisson(db, pg, most):
    sql = query(COUNT, f"{WEIGHT}, r.stars, o.source", f"{MANY} JOIN reviews o ON o.item = s.item")
    model, flat = train(db, sql, "poisson_reg", max_listed_rows=most), Flat(pg, sql)
    peer = PoissonRegressor(alpha=L2, solver="newton-cholesky", tol=1e-11)
    peer.fit(flat.x, flat.y, flat.w)
    assert_minimum(model, flat, reference.poisson, peer.intercept_, peer.coef_)
    assert ("sampled" in model.metrics) == (most == 10)
    assert "sampled_rows" not in model.record.counts


@pytest.mark.parametrize("label", [TWO, THREE])
def test_exponential_is_exact_whether_or_not_the_join_is_listed(db, pg, label):
    sql = f"""SELECT {label} AS y, s.qty, o.source{WEIGHT}
        {MANY} JOIN reviews o ON o.item = s.item"""
    flat, width = Flat(pg, sql), 1 if label == TWO else 3
    flat.w = flat.w * np.where(flat.y == 1, 2, 1)

    def objective(values):
        return flat.objective(reference.exponential, L2, values[:width], values[width:])

    best = optimize.minimize(objective, np.zeros(5 * width), tol=1e-8).x
    for most in (10**6, 10):
        model = train(
            db,
            sql,
            loss="exponential",
            max_listed_rows=most,
            class_weight={1: 2},
            eval_fraction=0.2,
        )
        assert_minimum(model, flat, reference.exponential, best[:width], best[width:], 1e-7)
        assert ("sampled" in model.metrics) == (most == 10)


def test_other_losses_say_that_they_were_fitted_to_a_sample(db):
    sql = query(TWO, ", r.stars, o.source", f"{MANY} JOIN reviews o ON o.item = s.item")
    whole, sampled = train(db, sql), train(db, sql, max_listed_rows=5000)
    assert sampled.record.counts["sampled_rows"] == pytest.approx(5000, abs=2)
    assert any("uniform sample" in notice for notice in sampled.notices)
    assert sampled.objective == pytest.approx(whole.objective, rel=0.15)

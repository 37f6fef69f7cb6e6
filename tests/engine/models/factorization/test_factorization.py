import numpy as np
import pytest

from joinfit.engine.models.factorization import machine
from joinfit.errors import LimitError, OptionError
from tests.engine.models.glm.reference import Flat

JOIN = """SELECT s.y + s.qty * i.price / 10 AS y, s.qty, s.channel, i.price, i.kind, t.area,
    r.source, (1 + i.stock) / 3.0 AS w
FROM sales s JOIN items i USING (item) LEFT JOIN stores t USING (store) JOIN reviews r USING (item)
"""
# Each rating is the product of a user's taste and a film's kind, and half of them are known.
RATINGS = """CREATE TABLE ratings AS SELECT 3 + sin(u * u) * cos(f * f) AS y, u::text, f::text
FROM generate_series(1, 60) u, generate_series(1, 80) f WHERE hashint4(u * 1000 + f) > 0"""
ROUTES = [
    {"train_on": "relations"},
    {"train_on": "aggregates", "execution": "client"},
    {"execution": "database"},
]


def train(db, sql, **options):
    return db.train(None, sql, model_type="factorization_machine", label="y", **options)


def predictions(x, intercept, weights, factors):
    """Pair by pair, as the model is defined."""
    pairs = np.triu(factors @ factors.T, 1)
    return intercept + x @ weights + np.einsum("ij,ij->i", x @ pairs, x)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("scaling", [{}, {"standardize": False}, {"fit_intercept": False}])
def test_the_weights_are_a_minimum_of_the_stated_objective(db, pg, monkeypatch, route, scaling):
    monkeypatch.setattr("joinfit.engine.models.factorization.objective._TOLERANCE", 1e-12)
    model = train(db, JOIN, rank=2, l2_reg=0.1, sample_weight="w", **route, **scaling)
    assert model.converged
    assert model.record.parameters["trained_on"] == route.get("train_on", "aggregates")
    intercept = scaling.get("fit_intercept", True)
    flat = Flat(pg, JOIN, (), scaling.get("standardize", True), intercept)
    x, (constant, *rows) = flat.x.toarray(), model.weights()
    order = [[row[:2] for row in rows].index(key) for key in flat.keys]
    own = np.column_stack([[row.weight for row in rows], model.factors()])[order]

    def in_own_units(values):
        return predictions(
            values * flat.scales + flat.centres, constant.weight, own[:, 0], own[:, 1:]
        )

    [centre], units = in_own_units(0 * x[:1]), np.eye(len(own))
    fitted = np.column_stack([in_own_units(units) - centre, own[:, 1:] * np.c_[flat.scales]])

    def objective(centre, weights):
        errors = predictions(x, centre, weights[:, 0], weights[:, 1:]) - flat.y
        return np.average(errors**2, weights=flat.w) / 2 + 0.1 / 2 * np.sum(weights**2)

    assert objective(centre, fitted) == pytest.approx(model.objective, rel=1e-9)
    assert np.abs(fitted[:, 1:]).max() > 0.1
    for step in np.random.default_rng(0).normal(size=(6, *fitted.shape)) * 1e-4:
        assert (
            min(objective(centre, fitted + step), objective(centre, fitted - step))
            > model.objective
        )
    rmse = np.sqrt(np.average((in_own_units(x) - flat.y) ** 2, weights=flat.w))
    assert model.evaluate(JOIN)["rmse"] == pytest.approx(rmse, rel=1e-9)


def test_both_sources_choose_and_measure_alike(db):
    first, second = (train(db, JOIN, rank=2, id_columns="w", **route) for route in ROUTES[:2])
    assert first.metrics["on"] == second.metrics["on"] == "held-out rows"
    assert first.metrics["rmse"] == pytest.approx(second.metrics["rmse"], rel=0.01)
    assert first.l2_reg == second.l2_reg


def test_it_finds_structure_that_no_linear_model_has(db, pg):
    pg.execute(RATINGS)
    model = train(db, "SELECT * FROM ratings")
    assert model.metrics["r2"] > 0.95
    assert (
        db.train(None, "SELECT * FROM ratings", model_type="linear_reg", label="y").metrics["r2"]
        < 0.1
    )
    assert np.isfinite(model.predict("SELECT 'new' AS u, NULL::text AS f")).all()


@pytest.mark.parametrize("route", ROUTES)
def test_a_pure_product(db, route):
    sql = "SELECT 1e6 + a * b AS y, a, b FROM generate_series(-3, 3) a, generate_series(-3, 3) b"
    model = train(db, sql, rank=1, l2_reg=1e-9, **route)
    assert model.predict("SELECT 5 AS a, -7 AS b") - 1e6 == pytest.approx([-35], abs=0.01)


def test_a_preview_leads_to_as_good_a_fit(db, monkeypatch):
    options = {"rank": 1, "l2_reg": 0.01, "train_on": "relations", "id_columns": "w"}
    whole = train(db, JOIN, **options)
    monkeypatch.setattr(machine, "_PREVIEW_ROWS", 300)
    monkeypatch.setattr(machine, "_PREVIEW_ROWS_PER_WEIGHT", 5)
    assert train(db, JOIN, **options).objective == pytest.approx(whole.objective, rel=1e-3)


@pytest.mark.parametrize("route", ROUTES[:2])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 2 AS y, 1 AS x",
        "SELECT 2 AS y FROM sales",
        "SELECT 2 AS y, qty, channel FROM sales",
        "SELECT 2 AS y, i, i * i AS j FROM generate_series(1, 5) i",
    ],
)
def test_nothing_to_learn(db, route, sql):
    np.testing.assert_allclose(train(db, sql, **route).predict(sql), 2, atol=1e-6)


def test_explain_says_which_way_it_goes(db):
    options = {"model_type": "factorization_machine", "label": "y"}
    few = db.explain("SELECT y, qty, channel FROM sales", **options)
    many = db.explain("SELECT y, store::text, item::text FROM sales", **options)
    assert "Trained on the degree-2 aggregates" in few
    assert "on the normalised relations, as the aggregates would outweigh them" in many


def test_refusals(db):
    with pytest.raises(OptionError, match="only aggregates"):
        train(db, JOIN, execution="database", train_on="relations")
    sql = "SELECT i AS y, i::text AS g FROM generate_series(1, 5000) i"
    with pytest.raises(LimitError, match="lower rank"):
        train(db, sql, rank=256, memory_limit="64MB", train_on="relations")

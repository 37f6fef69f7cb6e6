"""Weights that are counts or exposures give the model of the rows that they stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.engine.training.model_types import ALL, TREES

NOT_TREES = [name for name, options in ALL.items() if options["model_type"] not in TREES]
OF_MEANS = ["linear", "groups", "polynomial", "machine_on_sums", "machine_on_rows", "poisson"]
FEW_CELLS = "device, channel, hour"


def train(db, name, query, **options):
    grouped = {"group_by": "channel"} if name == "groups" else {}
    return db.train(None, query, **ALL[name] | grouped | options)


def outputs(model, columns):
    cells = f"SELECT DISTINCT {columns} FROM visits ORDER BY {columns}"
    if model.record.model_type in ("logistic_reg", "naive_bayes"):
        return model.predict_proba(cells)
    return model.scores(cells) if model.classes else model.predict(cells)


def counted(columns, weight="count(*)"):
    return (
        f"SELECT {columns}, bought AS label, {weight} AS n FROM visits GROUP BY {columns}, bought"
    )


def listed(db, name, columns):
    return outputs(train(db, name, f"SELECT {columns}, bought AS label FROM visits"), columns)


@pytest.mark.parametrize("name", [name for name in NOT_TREES if name != "pca"])
def test_a_few_heavy_cells(db, name):
    expected = listed(db, name, FEW_CELLS)
    for weight in ("count(*)", "count(*) * 1e-9", "count(*) / sum(count(*)) OVER ()"):
        model = train(db, name, counted(FEW_CELLS, weight), sample_weight="n")
        assert_allclose(outputs(model, FEW_CELLS), expected, atol=0.02, err_msg=weight)


@pytest.mark.parametrize("name", ["linear", "machine_on_rows", "poisson", "logistic", "bayes"])
def test_a_cell_for_each_level_and_label(db, name):
    """There are enough cells for some to be held out, and each one contradicts its twin."""
    model = train(db, name, counted("shop"), sample_weight="n")
    assert model.metrics["on"] == "held-out rows"
    expected = listed(db, name, "shop")
    assert (outputs(model, "shop") - expected).std() < 0.3 * expected.std()


@pytest.mark.parametrize("name", OF_MEANS)
def test_rates_with_exposures(db, name):
    rates = """SELECT device, channel, avg(bought) AS label, count(*) * 0.7123 AS n
               FROM visits GROUP BY device, channel"""
    found = outputs(train(db, name, rates, sample_weight="n"), "device, channel")
    assert_allclose(found, listed(db, name, "device, channel"), atol=0.02)


@pytest.mark.parametrize("name", NOT_TREES)
def test_equal_tiny_weights_change_nothing(db, name):
    rows = f"SELECT {FEW_CELLS}, bought AS label{{}} FROM visits WHERE id <= 700"
    expected = outputs(train(db, name, rows.format("")), FEW_CELLS)
    model = train(db, name, rows.format(", 1e-9 AS n"), sample_weight="n")
    assert_allclose(outputs(model, FEW_CELLS), expected, atol=2e-3)


def test_a_given_penalty_is_beside_the_mean_loss(db):
    """So it means the same, whatever the weights sum to."""
    expected = train(db, "logistic", "SELECT device, bought AS label FROM visits", l2_reg=0.1)
    model = train(db, "logistic", counted("device"), sample_weight="n", l2_reg=0.1)
    assert_allclose(outputs(model, "device"), outputs(expected, "device"), atol=1e-5)


def test_the_default_penalty_weighs_like_one_row_of_the_listed_or_sampled_join(db):
    query = "SELECT y > 5.75 AS label, a, 1 + id % 4 AS n, m FROM t, generate_series(1, 10) m"
    for most in (10**6, 1000):
        model = train(db, "logistic", query, sample_weight="n", max_listed_rows=most)
        assert model.l2_reg == pytest.approx(1 / 22500)


def test_principal_components_of_cells(db):
    options = {"model_type": "pca", "components": 1}
    expected = db.train(None, f"SELECT {FEW_CELLS}, bought AS label FROM visits", **options)
    model = db.train(None, counted(FEW_CELLS), sample_weight="n", **options)
    assert_allclose(model.components, expected.components, atol=1e-8)
    assert_allclose(model.explained_variance, expected.explained_variance)


def test_a_stored_model_is_retuned_by_its_counts(db):
    model = db.train("cells", counted(FEW_CELLS), model_type="linear_reg", sample_weight="n")
    assert db.model("cells").retune(l2_reg=None).l2_reg == model.l2_reg < 1e-2


def test_weights_of_no_unit_do_not_loosen_the_penalty(db):
    query = "SELECT y > 5.75 AS label, a, noise * 1e-9 AS n FROM t"
    assert np.isclose(train(db, "logistic", query, sample_weight="n").l2_reg, 1 / 900)

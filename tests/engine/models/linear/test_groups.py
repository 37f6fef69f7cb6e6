import json

import numpy as np
import pytest

from joinfit.errors import OptionError
from tests.engine.join.reference import train, weights_of
from tests.engine.models.linear.helpers import sales

QUERY = sales("y, x, z, area, shop, region, kind")


def run_of(rows, name):
    return {(row.feature, row.category): row for row in rows if row.output == name}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_reg": 0.01},
        {"l2_reg": 0},
        {"eval_fraction": 0.2},
        {"eval_fraction": 0.2, "refit": False},
    ],
)
def test_each_group_has_the_model_of_its_own_rows(db, options):
    train(db, QUERY, "m", replace=True, group_by="kind", **options)
    model, error, rows = db.model("m"), 0, 0
    for level in ("a", "b", "c", None):
        where = "WHERE kind " + (f"= '{level}'" if level else "IS NULL")
        alone = train(db, f"{QUERY} {where}", id_columns="kind", **options)
        found = {key: row.weight for key, row in run_of(model.weights(), level).items()}
        assert found == pytest.approx(weights_of(alone), abs=1e-7)
        scored = f"{QUERY} {where} ORDER BY id"
        np.testing.assert_allclose(model.predict(scored), alone.predict(scored), atol=1e-7)
        error += alone.metrics["rmse"] ** 2 * alone.metrics["rows"]
        rows += alone.metrics["rows"]
    assert model.metrics["rmse"] == pytest.approx(np.sqrt(error / rows))
    assert (model.metrics["rows"], model.record.counts["groups"]) == (rows, 4)


def test_a_level_that_only_other_groups_have_adds_nothing(db):
    model = train(db, sales("y, x, shop, region"), group_by="region")
    rows = "SELECT 5 AS x, 'r0' AS region, shop FROM (VALUES ('s1'), ('new'), ('s0')) v (shop)"
    elsewhere, unseen, own = model.predict(rows)
    assert elsewhere == unseen != own


def test_an_unseen_group_gets_the_numbers_model_of_all_the_rows(db):
    model, pooled = train(db, QUERY, group_by="region"), train(db, sales("y, x, z, area"))
    rows = sales("x, z, area, shop, kind, 'new' AS region") + " ORDER BY id"
    np.testing.assert_allclose(model.predict(rows), pooled.predict(rows))
    found = {key: row.weight for key, row in run_of(model.weights(), "(other groups)").items()}
    assert found == pytest.approx(weights_of(pooled))


def test_two_columns_with_weights_and_standard_errors(db):
    query, options = sales("y, x, region, kind, w"), {"l2_reg": 0, "sample_weight": "w"}
    model = train(db, query, group_by=["region", "kind"], **options)
    where = "WHERE region = 'r1' AND kind IS NULL"
    alone = train(db, f"{query} {where}", id_columns=["region", "kind"], **options)
    found = run_of(model.summary(), json.dumps(["r1", None]))
    for row in alone.summary():
        np.testing.assert_allclose(found[row.feature, None][-3:], row[-3:], rtol=1e-7)


@pytest.mark.parametrize("l2_reg", [0, 0.1])
def test_metrics_weigh_each_group_as_its_rows_do(db, l2_reg):
    query = sales("y, x, z, kind, region, w * (1 + 9 * (k % 5)) AS w")
    model = train(db, query, group_by="region", sample_weight="w", l2_reg=l2_reg)
    assert model.metrics["rmse"] == pytest.approx(model.evaluate(query)["rmse"], rel=1e-9)


def test_the_defaults_beat_one_model_and_can_be_retuned(db):
    query, defaults = sales("y, x, z, region"), {"l2_reg": None, "eval_fraction": None}
    model = train(db, query, group_by="region", **defaults)
    assert model.metrics["rmse"] < 0.9 * train(db, query, **defaults).metrics["rmse"]
    expected = train(db, sales("y, x, region"), group_by="region", l2_reg=2, eval_fraction=None)
    scored = f"{query} ORDER BY id"
    found = model.retune(l2_reg=2, features=["x"]).predict(scored)
    np.testing.assert_allclose(found, expected.predict(scored))


@pytest.mark.parametrize("refit", [True, False])
def test_a_group_whose_rows_are_all_held_out_is_tested_as_unseen(db, refit):
    split = {"split_by": "shop", "eval_fraction": 0.3, "refit": refit}
    model = train(db, sales("y, x, shop"), group_by="shop", **split)
    pooled = train(db, sales("y, x, shop"), id_columns="shop", **split)
    assert model.metrics["rmse"] == pytest.approx(pooled.metrics["rmse"])
    assert (model.record.counts["groups"] == 30) == refit


def test_it_is_no_one_estimator(db):
    with pytest.raises(OptionError, match="group_by"):
        train(db, QUERY, group_by="kind").to_sklearn()

import numpy as np
import pytest

from joinfit.engine.training import stored_covariance
from joinfit.errors import OptionError
from tests.engine.join.reference import assert_weights, train, weights_of
from tests.engine.models.linear.helpers import sales

QUERY = sales("y, x, z, area, kind, shop, region")
DEFAULTS = {"l2_reg": None, "eval_fraction": None}


def assert_same(found, expected):
    assert_weights(found, weights_of(expected), 1e-7)
    assert found.metrics["rmse"] == pytest.approx(expected.metrics["rmse"], rel=1e-9)
    assert (found.l2_reg, found.notices) == (expected.l2_reg, expected.notices)
    assert found.record.counts == expected.record.counts


@pytest.mark.parametrize(
    "changes",
    [
        {"l2_reg": 0.5},
        {"l2_reg": 0},
        {"l1_reg": 0.01, "l2_reg": 0.01},
        {"standardize": False, "fit_intercept": False, "refit": False},
    ],
)
def test_retuning_gives_what_training_would(db, changes):
    model = train(db, QUERY, "m", replace=True, **DEFAULTS)
    before, expected = weights_of(model), train(db, QUERY, **DEFAULTS | changes)
    for each in (model, db.model("m")):
        retuned = each.retune(**changes)
        assert_same(retuned, expected)
        assert (retuned.name, retuned.record.options) == (None, expected.record.options)
    assert weights_of(model) == before


@pytest.mark.parametrize("columns", ["region", "z, shop", "x, kind, region", "shop, region", ""])
@pytest.mark.parametrize("execution", ["database", "client"])
def test_a_subset_is_the_model_of_the_narrower_query(db, columns, execution):
    features = columns.replace(",", "").split()
    narrow = sales(", ".join(["y", *features]))
    model, expected = (
        train(db, QUERY, execution=execution, **DEFAULTS),
        train(db, narrow, **DEFAULTS),
    )
    subset = model.retune(features=features)
    assert_same(subset, expected)
    assert_same(train(db, QUERY, features=features, **DEFAULTS), expected)
    assert_same(subset.retune(features=None), model)
    ordered = f"{narrow} ORDER BY id"
    np.testing.assert_allclose(subset.predict(ordered), expected.predict(ordered))


def test_a_retuned_model_can_be_stored_and_retuned_again(db):
    model = train(db, QUERY, **DEFAULTS)
    retuned = model.retune(l1_reg=0.1, features=["x", "region"])
    db.store("retuned", retuned)
    assert_same(db.model("retuned"), retuned)
    assert_same(db.model("retuned").retune(l1_reg=0, features=None), model)


def test_no_table_is_read(pg, db):
    pg.execute(f"CREATE TABLE gone AS {QUERY}")
    expected = train(db, "TABLE gone", l2_reg=3)
    train(db, "TABLE gone", "of_gone")
    pg.execute("DROP TABLE gone")
    assert_same(db.model("of_gone").retune(l2_reg=3), expected)


@pytest.mark.parametrize(("keep", "small"), [(False, 10**9), (None, 10)])
def test_aggregates_that_are_not_stored_serve_only_in_hand(db, monkeypatch, keep, small):
    monkeypatch.setattr(stored_covariance, "SMALL_BYTES", small)
    model = train(db, QUERY, "m", replace=True, keep_aggregates=keep)
    assert_same(model.retune(l2_reg=2), train(db, QUERY, l2_reg=2))
    assert not any(name.startswith("aggregates") for name in db.model("m").record.arrays)
    with pytest.raises(OptionError, match="keep_aggregates"):
        db.model("m").retune(l2_reg=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": "x"}, "cannot change label"),
        ({"l2_reg": -1}, "at least 0"),
        ({"l2_reg": None}, "folds"),
        ({"features": ["regoin"]}, "did you mean 'region'"),
    ],
)
def test_what_cannot_be_retuned_is_refused(db, changes, message):
    with pytest.raises(OptionError, match=message):
        train(db, QUERY).retune(**changes)

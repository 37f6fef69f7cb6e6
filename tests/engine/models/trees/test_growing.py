"""Trees that are grown from the normalised join are those that others grow from its rows."""

import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from joinfit.engine.join.rows import enumeration, read
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.models.trees import grower, layout, passes
from tests.engine.models.trees.reference import EXACT, FEATURES, SNOWFLAKE, cart, one_hot, query

NUMBERS = "x, coalesce(warmth, -1) AS warmth, wealth, coalesce(price, -1) AS price"
SOURCES = {
    "snowflake": (FEATURES, SNOWFLAKE),
    "many to many": (f"{FEATURES}, tag", f"{SNOWFLAKE} LEFT JOIN tags USING (item)"),
    "one relation": (FEATURES, f"(SELECT * FROM {SNOWFLAKE} OFFSET 0) flat"),
}


def outputs(model, rows):
    return model.predict(rows)[:, None] if model.classes is None else model.predict_proba(rows)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("label", "weighted"), [("y", False), ("y", True), ("two", True)])
def test_a_tree_equals_an_exhaustive_search(db, frame, monkeypatch, source, label, weighted):
    monkeypatch.setattr(layout, "_LINK_COST", 1)  # so that even these few columns are taken in runs
    features, tables = SOURCES[source]
    select = query(label, f"{'w' if weighted else 1} AS w, {features}", tables)
    model = db.train(
        None,
        select,
        model_type="decision_tree",
        max_depth=4,
        min_leaf_rows=1,
        **{"sample_weight": "w"} if weighted else {},
        **EXACT,
    )
    rows = frame(select)
    y, weights = rows.pop("y"), rows.pop("w").to_numpy()
    targets = y.to_numpy()[:, None] if label == "y" else one_hot(y)
    assert outputs(model, select) == pytest.approx(cart(rows, targets, weights, 4, 1), abs=1e-9)


@pytest.mark.parametrize("label", ["y", "five"])
def test_a_deep_tree_equals_scikit_learns(db, frame, monkeypatch, label):
    monkeypatch.setattr(grower, "_BATCH_BYTES", 150_000)
    select = query(label, f"(w + id / 3000.0) / 4 AS w, {NUMBERS}")
    options = {"max_depth": 12, "min_leaf_rows": 15, "sample_weight": "w"}
    model = db.train(None, select, model_type="decision_tree", **options, **EXACT)
    rows = frame(select)
    y, weights = rows.pop("y"), rows.pop("w")
    kind = DecisionTreeRegressor if label == "y" else DecisionTreeClassifier
    peer = kind(max_depth=12, min_samples_leaf=15).fit(rows, y, weights)
    expected = peer.predict(rows)[:, None] if label == "y" else peer.predict_proba(rows)
    assert outputs(model, select) == pytest.approx(expected, abs=1e-9)
    assert model.importances == pytest.approx(
        dict(zip(rows, peer.feature_importances_, strict=True)), abs=1e-3
    )


# LightGBM estimates row counts from hessians, so in a small node it can pass over the best split.
# It does not in these.
@pytest.mark.parametrize(
    ("label", "objective", "l2"), [("y", "l2", 2), ("two", "binary", 2), ("five", "multiclass", 0)]
)
def test_boosting_takes_lightgbms_steps(db, frame, label, objective, l2):
    select = query(label, "w, x, warmth, wealth, price")
    options = {"trees": 8, "max_depth": 3, "l2_reg": l2, "learning_rate": 0.3, "sample_weight": "w"}
    model = db.train(None, select, model_type="boosted_trees", min_leaf_rows=1, **options, **EXACT)
    rows = frame(select)
    y, weights = rows.pop("y"), rows.pop("w")
    settings = {"objective": objective, "max_depth": 3, "lambda_l2": l2, "learning_rate": 0.3}
    settings |= {"min_data_in_leaf": 0, "min_data_in_bin": 1, "num_threads": 1, "verbose": -1}
    settings |= {"num_class": 5} if label == "five" else {}
    data = lightgbm.Dataset(rows, y if label == "y" else y.cat.codes, weight=weights)
    expected = lightgbm.train(settings, data, 8).predict(rows).reshape(len(rows), -1)
    assert outputs(model, select)[:, -expected.shape[1] :] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("label", ["two", "five"])
def test_adaboost_votes_as_scikit_learns(db, frame, label):
    select = query(label, NUMBERS)
    options = {"trees": 12, "max_depth": 2, "learning_rate": 0.7}
    model = db.train(None, select, model_type="adaboost", **options, **EXACT)
    rows = frame(select)
    y, rows = rows.pop("y"), rows.to_numpy()
    peer = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=12)
    peer.set_params(learning_rate=0.7).fit(rows, y)
    assert list(model.predict(select)) == list(peer.predict(rows))
    assert model.loss_curve["training"] == pytest.approx(
        [1 - s for s in peer.staged_score(rows, y)]
    )


def test_adaboost_for_numbers_is_druckers_with_a_weighted_mean(db, frame):
    select = query("y", NUMBERS)
    model = db.train(None, select, model_type="adaboost", trees=6, **EXACT)
    rows = frame(select)
    y, weights, trees, says = rows.pop("y").to_numpy(), np.ones(len(rows)), [], []
    for _ in range(6):
        trees.append(DecisionTreeRegressor(max_depth=3).fit(rows, y, weights).predict(rows))
        losses = abs(trees[-1] - y) / abs(trees[-1] - y).max()
        error = np.average(losses, weights=weights)
        says.append(np.log((1 - error) / error))
        weights *= (error / (1 - error)) ** (1 - losses)
    assert model.predict(select) == pytest.approx(np.average(trees, axis=0, weights=says))


@pytest.mark.parametrize("model_type", ["random_forest", "boosted_trees", "adaboost"])
@pytest.mark.parametrize("label", ["y", "five"])
def test_only_the_seed_changes_a_model(db, monkeypatch, model_type, label):
    select = query(label, *SOURCES["many to many"])
    monkeypatch.setattr(enumeration, "CHUNK_ROWS", 700)

    def trained(seed=1):
        options = {"trees": 3, "row_fraction": 0.6, "feature_fraction": 0.5, "max_depth": 5}
        model = db.train(None, select, model_type=model_type, seed=seed, **options, **EXACT)
        return outputs(model, select)

    monkeypatch.setattr(read, "available_cores", lambda: 1)
    alone = trained()
    assert not np.array_equal(alone, trained(seed=2))
    monkeypatch.setattr(read, "available_cores", lambda: 3)
    monkeypatch.setattr(passes, "FEW_ROWS", 0)
    monkeypatch.setattr(grower, "_FEW_BINS", 0)
    assert np.array_equal(alone, trained())
    for every in (True, False):
        monkeypatch.setattr(layout, "_dimensions_to_inline", lambda b, _: {*b.dimensions * every})  # noqa: B023
        assert np.array_equal(alone, trained())
    # Nor does it matter that rows are streamed, nodes taken singly, and no message is dense.
    monkeypatch.setattr(read, "ArrayStore", lambda _: ArrayStore(0))
    monkeypatch.setattr(grower, "_BATCH_BYTES", 0)
    monkeypatch.setattr(grower, "_MESSAGE_BYTES", 0)
    assert trained() == pytest.approx(alone, abs=1e-12)

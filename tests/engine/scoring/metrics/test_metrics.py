"""Metrics against scikit-learn's, on the materialised join."""

import numpy as np
import pytest
from sklearn import metrics as sk

import joinfit
from joinfit.engine.scoring.metrics import classification, from_query, ranking
from tests.engine.scoring.rows import AMOUNT, LABELS

JOIN = "FROM sale JOIN shop USING (shop)"


@pytest.fixture(params=[None, "w"])
def fitted(request, db, pg, monkeypatch):
    """A model, its query in order, and that query's labels and weights."""
    monkeypatch.setattr(ranking, "_BLOCK_SIZE", 100)
    monkeypatch.setattr(classification, "_MIN_RUN_SIZE", 250)

    def fit(label, features="price, count, code, size", **options):
        query = f"SELECT {label} AS y, {request.param or 1} AS w, {features} {JOIN}"
        roles = {"sample_weight": "w"} if request.param else {"id_columns": "w"}
        model = db.train(None, query, label="y", eval_fraction=0, **roles, **options)
        ordered = f"{query} ORDER BY id"
        labels, weights = zip(*(row[:2] for row in pg.execute(ordered.encode())), strict=True)
        return model, query, ordered, np.array(labels), np.array(weights)

    return fit


@pytest.mark.parametrize("model_type", ["linear_reg", "poisson_reg"])
def test_regression(fitted, model_type):
    model, query, ordered, y, w = fitted(AMOUNT, model_type=model_type)
    found, references = (
        model.evaluate(query),
        {
            "r2": sk.r2_score,
            "rmse": sk.root_mean_squared_error,
            "mae": sk.mean_absolute_error,
        },
    )
    if model_type == "poisson_reg":
        references["deviance"] = sk.mean_poisson_deviance
    mean = np.full(len(y), np.average(y, weights=w))
    for own, guess in ((found, model.predict(ordered)), (found["baseline"], mean)):
        for name, reference in references.items():
            assert own[name] == pytest.approx(reference(y, guess, sample_weight=w), 1e-10, 1e-12), (
                name
            )
    assert found["rows"] == len(y)
    assert model.metrics["baseline"]["rmse"] == pytest.approx(found["baseline"]["rmse"])


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("two", {"model_type": "logistic_reg", "memory_limit": "64kB"}),
        ("two", {"model_type": "logistic_reg", "positive_class": False, "threshold": 0.7}),
        ("two", {"model_type": "decision_tree", "max_depth": 2}),  # its scores are tied
        ("three", {"model_type": "logistic_reg"}),
    ],
)
def test_classification(fitted, label, options):
    model, query, ordered, y, w = fitted(LABELS[label], **options)
    found, classes = model.evaluate(query), model.classes
    assert model.metrics["roc_auc"] == pytest.approx(found["roc_auc"])
    judged = [options.get("positive_class", True)] if label == "two" else classes
    shares = np.array([w[y == value].sum() for value in classes]) / w.sum()
    majority = np.full(len(y), classes[shares.argmax()]), np.tile(shares, (len(y), 1))
    own = model.predict(ordered).astype(y.dtype), model.predict_proba(ordered)
    for metrics, (guess, chances) in ((found, own), (found["baseline"], majority)):
        precision, recall, f1, _ = sk.precision_recall_fscore_support(
            y, guess, labels=judged, average="macro", sample_weight=w, zero_division=0
        )
        wanted = {"precision": precision, "recall": recall, "f1": f1}
        wanted["accuracy"] = sk.accuracy_score(y, guess, sample_weight=w)
        wanted["log_loss"] = sk.log_loss(y, chances, sample_weight=w)
        for name, area in (("roc_auc", sk.roc_auc_score), ("pr_auc", sk.average_precision_score)):
            areas = [area(y == v, chances[:, classes.index(v)], sample_weight=w) for v in judged]
            wanted[name] = np.mean(areas)
        assert {name: metrics[name] for name in wanted} == pytest.approx(wanted, 1e-9)
    assert found["confusion"] == sk.confusion_matrix(y, own[0], sample_weight=w).tolist()
    if label == "two":
        assert sk.auc(*model.record.arrays["roc_curve"].T) == pytest.approx(
            found["roc_auc"], abs=2e-3
        )


def test_labels_that_training_never_saw_and_rows_of_one_class(db):
    query = f"SELECT {LABELS['three']} AS y, price {JOIN}"
    rows = f"SELECT * FROM ({query}) q WHERE y"
    model = db.train(None, f"{rows} <> 'mid'", model_type="logistic_reg", label="y")
    found = model.evaluate(query)
    confusion = np.array(found["confusion"])
    assert confusion.shape == (3, 2)
    assert found["accuracy"] == pytest.approx(confusion.trace() / 600)
    assert model.evaluate(f"{rows} = 'top'")["roc_auc"] is None
    with pytest.raises(joinfit.errors.DataError, match="no labelled rows"):
        model.evaluate(f"{rows} = ''")


def test_a_constant_label_has_no_r2(db):
    model = db.train(None, f"SELECT noise AS label, price {JOIN}", model_type="linear_reg")
    assert model.evaluate(f"SELECT 0.1::float8 AS label, price {JOIN}")["r2"] is None


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_join_too_large_to_list_keeps_exact_squared_errors(db, monkeypatch, weight):
    query = """SELECT a.noise + a.price AS label, a.price, b.x1, b.sold, b.w, code
    FROM sale a JOIN sale b USING (shop) JOIN shop USING (shop)"""
    model = db.train(None, query, model_type="linear_reg", sample_weight=weight)
    listed = model.evaluate(query)
    monkeypatch.setattr(from_query, "_MAX_LISTED_ROWS_IF_LINEAR", 3000)
    sampled = model.evaluate(query)
    assert "sampled" not in listed
    assert sampled["sampled"] == {"rows": 3000, "metrics": ["mae"]}
    for name in ("rows", "r2", "rmse"):
        assert sampled[name] == pytest.approx(listed[name], 1e-10)
    assert sampled["mae"] == pytest.approx(listed["mae"], 0.05)

"""A node classifier's metrics stand beside those of ignoring the graph."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from joinfit.graph.labels import baseline_metrics


def test_the_baseline_gives_the_labels_that_most_vertices_have():
    rates = np.array([0.2, 0.9, 0.6, 0.0])
    truth = np.random.default_rng(0).random((200, 4)) < [0.2, 0.9, 0.6, 0.1]
    chosen = np.tile(rates > 0.5, (200, 1))
    baseline = baseline_metrics(rates, False, truth)
    for average in ("macro", "micro"):
        assert baseline[f"{average}_f1"] == pytest.approx(f1_score(truth, chosen, average=average))


def test_a_classifier_reports_its_baseline(db):
    ring = "SELECT i, (i + 1) % 40 AS j FROM generate_series(0, 39) i"
    labels = "SELECT i, i = 0 FROM generate_series(0, 39) i"
    model = db.train(
        None, ring, model_type="node_classifier", labels=labels, dim=4, eval_fraction=0.5
    )
    # The one odd vertex is among the 20 that are held out, or it is not.
    assert model.metrics["baseline"]["accuracy"] in (0.95, 1)
    assert "The baseline gives every vertex" in model.report()

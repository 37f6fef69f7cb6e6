"""What CREATE MODEL prints: rows that add up, and metrics beside their baselines."""

import re

import numpy as np
import pytest

from joinfit.engine.record import Record
from joinfit.engine.statements.summary import headline_text, record_text

ROWS = """CREATE TABLE t AS
    SELECT i, sin(i) AS x, nullif(i % 10, 0) + 9 * sin(i) AS y, cos(i * i) + sin(i) > 1 AS high
    FROM generate_series(1, 3000) i"""


def baseline(text, metric):
    return float(re.search(rf"\b{metric} \S+ \(baseline (\S+)\)", text)[1])


def test_a_regression_is_set_against_the_mean(db, pg):
    pg.execute(ROWS)
    model = db.train(None, "SELECT y, x FROM t", model_type="linear_reg", label="y")
    text = record_text(model.record).replace(",", "")
    [counts] = re.findall(r"rows: (\d+) = (\d+) for training \+ (\d+) held out", text)
    assert int(counts[0]) == int(counts[1]) + int(counts[2]) == 2700
    assert "left out for a NULL label: 300" in text
    assert text.endswith("\n  baseline: always predicting the mean")

    model = db.train(None, model.record.query, model_type="linear_reg", label="y", eval_fraction=0)
    labels = [y for (y,) in pg.execute("SELECT y FROM t WHERE y IS NOT NULL")]
    assert baseline(record_text(model.record), "rmse") == pytest.approx(np.std(labels), rel=1e-3)
    assert re.fullmatch(r"r2 \S+ \(baseline 0\) on training rows", headline_text(model.metrics))


def test_a_classifier_is_set_against_the_commonest_class(db, pg):
    pg.execute(ROWS)
    options = {"model_type": "logistic_reg", "label": "high", "eval_fraction": 0}
    text = record_text(db.train(None, "SELECT high, x FROM t", **options).record)
    [(share,)] = pg.execute("SELECT avg((NOT high)::int)::float8 FROM t")
    assert baseline(text, "accuracy") == pytest.approx(share, rel=1e-3)
    assert baseline(text, "roc_auc") == 0.5
    assert text.endswith(")\n  baseline: always predicting the commonest class")


def test_clusters_are_set_against_one_cluster(db, pg):
    pg.execute(ROWS)
    text = record_text(db.train(None, "SELECT x FROM t", model_type="kmeans").record)
    assert text.endswith(")\n  baseline: putting every row in one cluster")


def test_a_graphs_rows_add_up_and_its_links_are_set_against_degrees():
    counts = {"rows": 1200, "null_end_rows": 0, "repeated_rows": 200, "vertices": 7, "edges": 1000}
    metrics = {"on": "9 held-out edges", "auc": 0.9, "popular_auc": 0.7}
    record = Record(name="g", model_type="embedding", version=1, counts=counts, metrics=metrics)
    assert record_text(record).splitlines()[1:] == [
        "  rows: 1,200 = 1,000 distinct edges + 200 repeats",
        "  vertices: 7",
        "  on 9 held-out edges: auc 0.9 (baseline 0.7)",
        "  baseline: ranking vertices by their number of edges",
    ]


@pytest.mark.parametrize("junk", [None, "text", [], {"accuracy": "a"}, 5])
def test_another_roles_metrics_cannot_break_a_listing(junk):
    assert headline_text({"accuracy": 0.5, "baseline": junk}) == "accuracy 0.5"

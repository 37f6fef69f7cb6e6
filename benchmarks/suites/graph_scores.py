"""What the graph suites share: scoring vectors as the literature does."""

import warnings
from typing import Any

import numpy as np
import psycopg

from benchmarks import ours
from benchmarks.harness import Clock, Figures

SPLITS = 5


def edges_of(graph: str) -> str:
    return f"SELECT src, dst FROM {graph}"


def macro_f1(dsn: str, graph: str, ids: Any, vectors: Any) -> float:
    """Fit logistic regression (C = 1) on half the vertices, and give the rest k labels each."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer
    from threadpoolctl import threadpool_limits

    with psycopg.connect(dsn) as connection:
        query = f"SELECT vertex, array_agg(label) FROM {graph}_labels GROUP BY 1"
        labels = dict(connection.execute(query).fetchall())
    rows = [row for row in np.argsort(ids) if ids[row] in labels]
    features = vectors[rows]
    truth = MultiLabelBinarizer().fit_transform([labels[ids[row]] for row in rows])
    scores = []
    for split in range(SPLITS):
        shown, hidden = np.array_split(np.random.default_rng(split).permutation(len(rows)), 2)
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Label .* is present in all")
            head = OneVsRestClassifier(LogisticRegression(max_iter=1000))
            chances = head.fit(features[shown], truth[shown]).predict_proba(features[hidden])
        chosen = (-chances).argsort(axis=1).argsort(axis=1) < truth[hidden].sum(axis=1)[:, None]
        scores.append(f1_score(truth[hidden], chosen, average="macro", zero_division=0))
    return float(np.mean(scores))


def embed_and_score(dsn: str, graph: str, clock: Clock, **options: Any) -> Figures:
    """Time and score a node embedding, with a new seed for each run."""
    model = ours.embed(clock, dsn, edges_of(graph), seed=clock.run, **options)
    return {"Macro-F1": macro_f1(dsn, graph, *model.embeddings())}

"""Training against the clock, and scoring vectors as the literature does."""

import logging
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psycopg
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from threadpoolctl import threadpool_limits

import joinfit
import joinfit.engine.models.graph.self_join  # imports are left out of the times
import joinfit.graph.fitting

SPLITS = 5

logging.getLogger("joinfit").setLevel(logging.ERROR)


def train(dsn, query, name=None, **options):
    """A model, and the seconds from connecting to having it."""
    start = time.perf_counter()
    with joinfit.connect(dsn) as db:
        model = db.train(name, query, **{"model_type": "node_embedding", "device": "cpu"} | options)
    return model, time.perf_counter() - start


def train_apart(dsn, query, **options):
    """Train in a process of its own: the counts, the settings, and the time and memory as text."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_train_and_measure, dsn, query, options).result()


def _train_and_measure(dsn, query, options):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    model, seconds = train(dsn, query, **options)
    stages = ", ".join(f"{stage} {took:.1f}" for stage, took in model.record.timings.items())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    took = f"{seconds:.1f} s ({stages}); peak {peak:.2f} GB, of which {before:.2f} GB is imports"
    return model.record.counts, model.record.parameters["settings"], took


def macro_f1(dsn, table, ids, vectors):
    """Logistic regression (C = 1) on half the vertices; the rest get their top k labels."""
    with psycopg.connect(dsn) as connection:
        query = f"SELECT vertex, array_agg(label) FROM {table}_labels GROUP BY 1"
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


def embed_and_score(dsn, table, **options):
    """The macro-F1 of a node_embedding, and its seconds."""
    model, seconds = train(dsn, f"SELECT src, dst FROM {table}", **options)
    return macro_f1(dsn, table, *model.embeddings()), seconds

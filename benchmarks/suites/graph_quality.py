"""The graph models' defaults, on graphs and tasks that they were not tuned on."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import psycopg

import joinfit
from benchmarks import ours
from benchmarks.datasets import ensure_loaded
from benchmarks.harness import Case, Clock, Figures, Route, Suite
from benchmarks.suites.graph_scores import edges_of, embed_and_score, macro_f1

_UNTUNED = ("cora", "wikispeedia", "planted_faint", "planted_sparse", "planted_many")
_STARTS = {"default": {}, "start_only": {"steps": 0}, "random_start": {"start": "random"}}
_HOLD_OUT = {"eval_fraction": 0.1, "refit": False}
_OLD_MODEL = "bench_before"


def _untuned(dsn: str, graph: str, clock: Clock, **options: Any) -> Figures:
    figures = embed_and_score(dsn, graph, clock, **options)
    metrics = ours.embed(Clock(), dsn, edges_of(graph), **_HOLD_OUT, **options).metrics
    return figures | {"Link AUC": metrics["auc"], "AUC by degree": metrics["popular_auc"]}


def _recommend(dsn: str, clock: Clock) -> Figures:
    query = "SELECT userid, movieid FROM ratings"
    metrics = ours.embed(clock, dsn, query, seed=clock.run, **_HOLD_OUT).metrics
    return {
        "Recall at 10": metrics["recall_at_k"],
        "Recall by degree": metrics["popular_recall_at_k"],
        "Link AUC": metrics["auc"],
        "AUC by degree": metrics["popular_auc"],
    }


def _categories(dsn: str, graph: str, clock: Clock) -> Figures:
    """Report how often a category's neighbours are under its own top-level subject."""
    categories = f"SELECT vertex, label FROM {graph}_labels"
    model = ours.embed(
        clock, dsn, edges_of(graph), model_type="category_embedding", categories=categories
    )
    subjects = {name: name.split(".")[1] for name in model.embeddings()[0]}
    sizes = np.unique(list(subjects.values()), return_counts=True)[1]
    figures = {"Chance": (sizes * (sizes - 1)).sum() / (len(subjects) * (len(subjects) - 1))}
    for k in (1, 5):
        pairs = [(name, match.vertex) for name in subjects for match in model.nearest(name, k)]
        figures[f"Nearest {k}"] = np.mean([subjects[a] == subjects[b] for a, b in pairs])
    return figures


def _retrain(dsn: str, graph: str, clock: Clock, **options: Any) -> Figures:
    """Train on the whole graph. Does a classifier of the old vectors still work on the new ones?"""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics.pairwise import paired_cosine_distances

    with joinfit.connect(dsn) as db:
        old_ids, old_vectors = db.model(_OLD_MODEL).embeddings()
    ids, vectors = ours.embed(clock, dsn, edges_of(graph), **options).embeddings()
    with psycopg.connect(dsn) as connection:
        query = f"SELECT vertex, min(label) FROM {graph}_labels GROUP BY 1"
        first_labels = dict(connection.execute(query).fetchall())
    labels, is_old = np.array([first_labels[vertex] for vertex in ids]), np.isin(ids, old_ids)
    head = LogisticRegression(max_iter=1000).fit(old_vectors, labels[is_old])
    return {
        "Macro-F1": macro_f1(dsn, graph, ids, vectors),
        "Cosine with old": 1 - float(paired_cosine_distances(old_vectors, vectors[is_old]).mean()),
        "Old classifier on new": head.score(vectors[~is_old], labels[~is_old]),
    }


def cases(name: str, options: Namespace) -> Iterator[Case]:
    task, graph = name.split("/")
    dsn = ensure_loaded(options.dsn, graph)
    if task == "untuned":
        work = partial(_untuned, dsn, graph)
        yield Case(name, {k: Route(partial(work, **start), runs=1) for k, start in _STARTS.items()})
    elif task == "recommend":
        yield Case(name, {"default": Route(partial(_recommend, dsn), runs=5)})
    elif task == "categories":
        yield Case(name, {"default": Route(partial(_categories, dsn, graph), runs=1)})
    else:
        # A tenth of the vertices arrive after the first model has been stored.
        before = f"{edges_of(graph)} WHERE src % 10 <> 0 AND dst % 10 <> 0"
        ours.embed(Clock(), dsn, before, _OLD_MODEL, replace=True)
        cold = partial(_retrain, dsn, graph)
        warm = partial(cold, warm_start=_OLD_MODEL)
        yield Case(name, {"warm": Route(warm, runs=1), "cold": Route(cold, runs=1)})


SUITE = Suite(
    cases,
    [
        *(f"untuned/{graph}" for graph in _UNTUNED),
        *("recommend/movielens", "categories/wikispeedia", "warm/blogcatalog3", "warm/cora"),
    ],
    allows_beside=False,
)

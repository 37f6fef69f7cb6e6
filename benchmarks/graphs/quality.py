"""The defaults on graphs and tasks that they were not tuned on."""

import numpy as np
import psycopg
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import paired_cosine_distances

from benchmarks.graphs.datasets import PLANTED
from benchmarks.graphs.measure import embed_and_score, macro_f1, train


def untuned(dsn, arguments):
    """The defaults, their start alone, and the same sampler from a random start."""
    variants = {"default": {}, "start only": {"steps": 0}, "random start": {"start": "random"}}
    for table in arguments.graphs or ("cora", "wikispeedia", *PLANTED):
        for name in arguments.only or variants:
            score, seconds = embed_and_score(dsn, table, **variants[name])
            query = f"SELECT src, dst FROM {table}"
            held = train(dsn, query, eval_fraction=0.1, refit=False, **variants[name])[0].metrics
            yield (
                f"{table:14} {name:13} macro-F1 {score:.3f} in {seconds:5.2f} s;"
                f" link AUC {held['auc']:.3f} (by degree {held['popular_auc']:.3f})"
            )


def recommend(dsn, arguments):
    query = "SELECT userid, movieid FROM ratings"
    runs = [train(dsn, query, eval_fraction=0.1, refit=False, seed=seed)[0] for seed in range(5)]
    for name in ("recall_at_k", "popular_recall_at_k", "auc", "popular_auc"):
        yield f"movielens {name:20} {np.mean([model.metrics[name] for model in runs]):.3f}"


def categories(dsn, arguments):
    """How often a category's neighbours are under its own top-level subject."""
    model, seconds = train(
        dsn,
        "SELECT src, dst FROM wikispeedia",
        model_type="category_embedding",
        categories="SELECT vertex, label FROM wikispeedia_labels",
    )
    subjects = {name: name.split(".")[1] for name in model.embeddings()[0]}
    sizes = np.unique(list(subjects.values()), return_counts=True)[1]
    chance = (sizes * (sizes - 1)).sum() / (len(subjects) * (len(subjects) - 1))
    for k in (1, 5):
        rate = np.mean(
            [subjects[m.vertex] == subjects[c] for c in subjects for m in model.nearest(c, k)]
        )
        yield f"nearest {k}: {rate:.3f}, which is {rate / chance:.1f}× chance ({chance:.3f})"
    yield f"trained in {seconds:.1f} s"


def warm(dsn, arguments):
    """A tenth of the vertices arrive after the first model has been stored."""
    for table in arguments.graphs or ("blogcatalog3", "cora"):
        query = f"SELECT src, dst FROM {table}"
        before = f"{query} WHERE src % 10 <> 0 AND dst % 10 <> 0"
        old_ids, old = train(dsn, before, "benchmark_before", replace=True)[0].embeddings()
        for name, options in {"warm": {"warm_start": "benchmark_before"}, "cold": {}}.items():
            ids, vectors = train(dsn, query, **options)[0].embeddings()
            kept = np.isin(ids, old_ids)
            cosine = 1 - paired_cosine_distances(old, vectors[kept]).mean()
            # Does a classifier that was fitted on the old vectors still work on the new ones?
            labels = first_labels(dsn, table, ids)
            head = LogisticRegression(max_iter=1000).fit(old, labels[kept])
            yield (
                f"{table:13} {name}: cosine with the old vector {cosine:.3f};"
                f" old classifier on new vertices {head.score(vectors[~kept], labels[~kept]):.3f};"
                f" macro-F1 {macro_f1(dsn, table, ids, vectors):.3f}"
            )


def first_labels(dsn, table, ids):
    with psycopg.connect(dsn) as connection:
        query = f"SELECT vertex, min(label) FROM {table}_labels GROUP BY 1"
        labels = dict(connection.execute(query).fetchall())
    return np.array([labels[vertex] for vertex in ids])

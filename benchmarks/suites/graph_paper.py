"""Tables 1 and 2 of Veitch, Austern, Zhou, Blei and Orbanz (AISTATS 2019), beside ours.

In Table 2, ours is on hidden vertices only, with k labels each. The paper's scorer, as we read it,
counts training vertices too and predicts k + 1 labels.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import ours
from benchmarks.datasets import ensure_loaded
from benchmarks.harness import Case, Clock, Figures, Route, Suite
from benchmarks.suites.graph_scores import SPLITS, edges_of, embed_and_score

_GRAPHS = ("blogcatalog3", "ppi")
_TABLE_1 = {  # the sampler, the negatives, and the published macro-F1 on each graph
    "1+B": ("skipgram_walk", "unigram", (0.18, 0.16)),
    "2+A": ("induced_walk", "induced", (0.08, 0.08)),
    "2+B": ("induced_walk", "unigram", (0.18, 0.16)),
    "3+A": ("p_sampling", "induced", (0.17, 0.14)),
    "3+B": ("p_sampling", "unigram", (0.22, 0.16)),
    "4+B": ("uniform_edge", "unigram", (0.21, 0.15)),
}
_TABLE_2 = {  # how the test vertices are drawn, and the published macro-F1 of 3+B on each graph
    "uniform": (0.30, 0.30),
    "p_sampling": (0.34, 0.37),
    "walk": (0.35, 0.39),
}
_CLASSIFIERS = {  # the options, and the number of seeds
    "default": ({}, SPLITS),
    "simultaneous": ({"label_weight": 0.001}, SPLITS),
    "paper": ({"preset": "paper", "sampler": "p_sampling", "batch_size": 16}, 1),
}


def _embed(dsn: str, graph: str, published: float, clock: Clock, **options: Any) -> Figures:
    return {"Published": published} | embed_and_score(dsn, graph, clock, preset="paper", **options)


def _classify(dsn: str, graph: str, published: float, clock: Clock, **options: Any) -> Figures:
    labels = f"SELECT vertex, label FROM {graph}_labels"
    options |= {"labels": labels, "eval_fraction": 0.5, "refit": False, "seed": clock.run}
    model = ours.embed(clock, dsn, edges_of(graph), model_type="node_classifier", **options)
    return {
        "Published": published,
        "Macro-F1": model.metrics["macro_f1_top_k"],
        "When k is not told": model.metrics["macro_f1"],
    }


def cases(name: str, options: Namespace) -> Iterator[Case]:
    table, graph = name.split("/")
    dsn, column, routes = ensure_loaded(options.dsn, graph), _GRAPHS.index(graph), {}
    if table == "table1":
        for cell, (sampler, negatives, published) in _TABLE_1.items():
            settings = {"sampler": sampler, "negatives": negatives}
            work = partial(_embed, dsn, graph, published[column], **settings)
            routes[cell] = Route(work, runs=1)
            # Four times the steps show whether a low score is only short of converging.
            is_low = (graph, cell) == ("blogcatalog3", "1+B")
            longer = partial(work, steps=200_000)
            routes[f"{cell}/longer"] = Route(longer, by_default=is_low, runs=1)
    else:
        for classifier, (settings, seeds) in _CLASSIFIERS.items():
            for sampler, published in _TABLE_2.items():
                work = partial(_classify, dsn, graph, published[column], eval_sampler=sampler)
                routes[f"{classifier}/{sampler}"] = Route(partial(work, **settings), runs=seeds)
    yield Case(name, routes)


SUITE = Suite(cases, [f"{table}/{graph}" for table in ("table1", "table2") for graph in _GRAPHS])

"""The default settings of graph models.

They are built in layers: a base, then the defaults for the kind of start, the model, the optimizer
and the preset. Each layer overrides those before it, and the user's options override them all.

The *start* is the initial vectors: spectral, random, or warm, which means from a stored model.
"""

from collections.abc import Mapping
from typing import Any

GraphSettings = dict[str, Any]

_BASE: GraphSettings = {
    "sampler": "skipgram_walk",
    "negatives": "unigram",
    "dim": 128,
    "optimizer": "adagrad",
    "schedule": "linear",
    "dense_learning_rate": 0.05,
    "unigram_power": 0.75,
    "label_weight": 0.0,
}

# A good start is only refined. Longer training fits the edges better and other labels worse.
_BY_START: dict[str, GraphSettings] = {
    "spectral": {"learning_rate": 0.01, "pairs_per_vertex": 400, "negative_samples": 2},
    "warm": {"learning_rate": 0.05, "pairs_per_vertex": 400, "negative_samples": 2},
    "random": {"learning_rate": 0.1, "pairs_per_vertex": 4_000},
}
# The risk is the expected loss, which the sampler and the loss define. Someone who chooses either
# should see its effect, so training moves further from the start.
_CHOSEN_RISK: GraphSettings = {"learning_rate": 0.02, "pairs_per_vertex": 2_000}
# Vertices share their categories' vectors, so each needs fewer pairs: as many as in the paper.
_CATEGORIES: GraphSettings = {"pairs_per_vertex": 1_300}

# Plain SGD adds up a batch's gradients, so it is stable only on small batches.
_SGD: GraphSettings = {"learning_rate": 0.025, "dense_learning_rate": 0.001, "batch_size": 1}

# Veitch et al. (2019), with the details that their code adds.
_PAPER: GraphSettings = {
    "optimizer": "sgd",
    "schedule": "constant",
    "negative_samples": 5,
    "check_negatives": False,
    "walk_length": 80,
    "window": 10,
    "subgraphs": 50_000,
}
_PAPER_BY_MODEL: dict[str, GraphSettings] = {
    "labels": {"label_weight": 0.001, "dense_learning_rate": 10.0, "subgraphs": 120_000},
    "categories": {"batch_size": 32, "subgraphs": 3_200_000},
}


def settle(options: Mapping[str, Any]) -> GraphSettings:
    """Return `options` with every default that does not depend on the graph filled in.

    An option whose value is None counts as not given.
    """
    given = {name: value for name, value in options.items() if value is not None}
    paper = given.get("preset") == "paper"
    if "warm_start" in given:
        start = "warm"
    elif paper or given.keys() & {"module", "categories"}:
        start = given.get("start", "random")
    else:
        start = given.get("start", "spectral")

    settings = _BASE | _BY_START[start]
    if start == "spectral" and given.keys() & {"sampler", "loss"}:
        settings |= _CHOSEN_RISK
    if "categories" in given:
        settings |= _CATEGORIES
    if given.get("optimizer", "sgd" if paper else None) == "sgd":
        settings |= _SGD
    if paper:
        settings |= _PAPER
        for option in _PAPER_BY_MODEL.keys() & given:
            settings |= _PAPER_BY_MODEL[option]
        induced = given.get("sampler") in ("induced_walk", "p_sampling")
        if induced and given.get("negatives") != "induced":
            settings["edge_weight"] = 2.0  # their code lists such an edge in both directions
    return settings | given | {"start": start}

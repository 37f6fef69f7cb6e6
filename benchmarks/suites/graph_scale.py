"""Large graphs. `large` has Wikipedia's size: 1.8M vertices and 28M edges.

`joins` pairs the products in a basket: a million rows, in baskets of ever more of them.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import ours
from benchmarks.datasets import ensure_loaded
from benchmarks.datasets.graphs import BASKET_SIZES
from benchmarks.harness import Case, Clock, Figures, Route, Suite

_LARGE = {
    "load": {"start": "random", "dim": 1, "steps": 0},
    "categories": {
        "model_type": "category_embedding",
        "categories": "SELECT vertex, category FROM link_categories",
        "preset": "paper",
    },
    "default": {},
}
_COUNTS = ("rows", "vertices", "edges")  # a self-join that is not listed has no count of edges
_PAIRS = """SELECT a.product, b.product, 1 AS n FROM baskets a JOIN baskets b USING (basket)
WHERE a.product <> b.product"""


def _train(dsn: str, query: str, clock: Clock, **options: Any) -> Figures:
    model = ours.embed(clock, dsn, query, **options)
    counts, settings = model.record.counts, model.record.parameters["settings"]
    return {
        **{name.capitalize(): counts[name] for name in _COUNTS if name in counts},
        "Walks": settings["steps"] * settings["batch_size"],
        "Stages": ours.stages(model),
    }


def cases(name: str, options: Namespace) -> Iterator[Case]:
    if name == "large":
        train = partial(_train, ensure_loaded(options.dsn, "links"), "SELECT src, dst FROM links")
        works = {key: partial(train, **settings) for key, settings in _LARGE.items()}
    else:
        size = name.removeprefix("joins/")
        dsn = ensure_loaded(options.dsn, f"baskets_of_{size}")
        store = partial(_train, dsn, name=f"baskets_of_{size}", replace=True, weight="n")
        works = {"default": partial(store, _PAIRS)}
        if size == "10":  # OFFSET hides the self-join, so PostgreSQL lists every pair
            works["listed"] = partial(store, f"{_PAIRS} OFFSET 0")
    yield Case(name, {key: Route(work, runs=1) for key, work in works.items()})


SUITE = Suite(cases, [*(f"joins/{size}" for size in BASKET_SIZES), "large"], allows_beside=False)

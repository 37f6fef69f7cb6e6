"""Training with joinfit against the clock. This uses only the public API, so any version runs it.

A time runs from connecting to having the model, and leaves imports out. joinfit imports a model
type when it is first used, so each process first trains that type on a few generated rows.
"""

from functools import cache
from typing import Any

import joinfit
from benchmarks.datasets.workloads import Workload
from benchmarks.harness import Clock, Figures
from benchmarks.peers.problem import Problem

_FEW_ROWS = """SELECT i % 2 AS y, sin(i) AS x, (i % 5)::text AS a, i % 3 AS g
FROM generate_series(1, 300) i"""
_FEW_EDGES = "SELECT i AS a, i * i % 101 AS b FROM generate_series(1, 300) i"
_GRAPH_TYPES = ("node_embedding", "node_classifier", "category_embedding")
_UNLABELLED_TYPES = ("pca", "kmeans")


def label_option(model_type: str, label: str) -> dict[str, str]:
    """Name a query's label. A model type that takes none is told to leave that column out."""
    if model_type in _GRAPH_TYPES:
        return {}
    return {"id_columns" if model_type in _UNLABELLED_TYPES else "label": label}


@cache
def import_model_type(dsn: str, model_type: str, grouped: bool = False) -> None:
    """Make joinfit import what a model type needs, by training a tiny model once."""
    with joinfit.connect(dsn) as db:
        if model_type in _GRAPH_TYPES:
            db.train(None, _FEW_EDGES, model_type="node_embedding", dim=8, steps=20, device="cpu")
        else:
            groups = {"group_by": "g"} if grouped else {}
            options = label_option(model_type, "y") | groups
            db.train(None, _FEW_ROWS, model_type=model_type, **options)


def train(clock: Clock, dsn: str, query: str, name: str | None = None, **options: Any) -> Any:
    """Time the training of a model, and return the model."""
    import_model_type(dsn, options["model_type"], "group_by" in options)
    with clock, joinfit.connect(dsn) as db:
        return db.train(name, query, **options)


def train_on(clock: Clock, dsn: str, workload: Workload, model_type: str, **options: Any) -> Any:
    """Time the training of a table model on a workload."""
    options |= label_option(model_type, workload.label) | {"categorical": workload.categorical}
    return train(clock, dsn, workload.query, model_type=model_type, **options)


def stages(model: Any) -> str:
    """Describe where the time of training went."""
    return ", ".join(f"{name} {seconds:.2f} s" for name, seconds in model.record.timings.items())


def error_figures(model: Any) -> Figures:
    return {"RMSE": model.metrics["rmse"], "On": model.metrics["on"], "Stages": stages(model)}


def solver_figures(model: Any) -> Figures:
    steps, converged = model.record.parameters["iterations"], "yes" if model.converged else "no"
    return {"Objective": model.objective, "Steps": steps, "Converged": converged}


def regression(problem: Problem, clock: Clock, **options: Any) -> Figures:
    """Time the training of any regression model, and report its error."""
    return error_figures(train_on(clock, problem.dsn, problem.workload, **options))


def embed(clock: Clock, dsn: str, query: str, name: str | None = None, **options: Any) -> Any:
    """Time the training of a graph model on the CPU. By default it is a node embedding."""
    options = {"model_type": "node_embedding", "device": "cpu"} | options
    return train(clock, dsn, query, name, **options)

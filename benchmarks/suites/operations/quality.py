"""How much of the planted signal a model has found. Higher is better."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import psycopg

from benchmarks.suites.operations.task import Task

_PROBES = 500


def of_predictions(task: Task, predicted: Any) -> float | None:
    """Score the fresh rows, in the order of their ids, by R², accuracy or variance."""
    if task.model == "kmeans":
        return None  # its own suite compares the inertia
    if task.label is None:
        return float(predicted.var(axis=0).sum())
    truth = np.array(_rows(task, f"SELECT {task.label} FROM fresh ORDER BY id"), float)[:, 0]
    if task.label == "class":
        return float(np.mean(truth == predicted))
    return float(1 - np.mean((truth - predicted) ** 2) / truth.var())


def of_vectors(task: Task, ids: Iterable[Any], vectors: Any) -> float:
    """Return how often the nearest neighbour is of the same community."""
    source = "tag, community FROM tags" if task.model == "category_embedding" else None
    truth = dict(_rows(task, f"SELECT {source or 'vertex::text, community FROM vertices'}"))
    communities = np.array([truth[str(each)] for each in ids])
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    probes = np.arange(0, len(units), max(len(units) // _PROBES, 1))
    cosines = units[probes] @ units.T
    cosines[np.arange(len(probes)), probes] = -1
    return float(np.mean(communities[cosines.argmax(axis=1)] == communities[probes]))


def of_labels(task: Task, predicted: Iterable[tuple[Any, Any]]) -> float:
    """Return the accuracy on the vertices that had no label."""
    truth = _rows(task, "SELECT vertex::text, community::text FROM vertices WHERE NOT labelled")
    given = {str(vertex): str(label) for vertex, label in predicted}
    return float(np.mean([given.get(vertex) == label for vertex, label in truth]))


def _rows(task: Task, query: str) -> list[Any]:
    with psycopg.connect(task.dsn) as connection:
        return connection.execute(query.encode()).fetchall()

"""What a peer is given, and the form in which it returns a linear model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import psycopg

from benchmarks.datasets import ensure_loaded
from benchmarks.datasets.workloads import Workload
from benchmarks.harness import Figures

INTERCEPT = ("(intercept)", None)
NUMBER_TYPES = ("int2", "int4", "int8", "float4", "float8", "numeric")

Key = tuple[str, str | None]  # a feature, and its category as PostgreSQL casts it to text
Scales = dict[str, tuple[float, float]]  # the mean and standard deviation of each number column


@dataclass(frozen=True)
class Problem:
    """A workload with what the author of a peer's script would know: the types of its columns."""

    dsn: str
    workload: Workload
    types: dict[str, str]

    @classmethod
    def prepare(cls, server: str, workload: Workload) -> Self:
        """Load the workload's dataset if need be, and warm the cache for the first route."""
        dsn = ensure_loaded(server, workload.dataset)
        with psycopg.connect(dsn) as connection:
            problem = cls(dsn, workload, column_types(connection, workload.query))
        scan(problem)
        return problem

    @property
    def numbers(self) -> list[str]:
        """The number features, and then the label."""
        label = self.workload.label
        return [name for name in self.types if name not in (label, *self.categoricals)] + [label]

    @property
    def categoricals(self) -> list[str]:
        return [
            name
            for name, type_name in self.types.items()
            if type_name not in NUMBER_TYPES or name in self.workload.categorical
        ]

    @property
    def rows(self) -> str:
        """The FROM and WHERE clauses that give the training rows."""
        return f"FROM ({self.workload.query}) q WHERE {self.workload.label} IS NOT NULL"


def scan(problem: Problem) -> None:
    """Read every table once, and do nothing with its rows."""
    with psycopg.connect(problem.dsn) as connection:
        connection.execute("SET enable_indexonlyscan = off; SET enable_bitmapscan = off")
        for table in problem.workload.tables:
            connection.execute(f"SELECT count(*) FROM {table}")


def column_types(connection: psycopg.Connection[Any], query: str) -> dict[str, str]:
    columns = connection.execute(f"SELECT * FROM ({query}) q LIMIT 0").description or []
    return {column.name: psycopg.postgres.types[column.type_code].name for column in columns}


def level_text(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def linear_model(weights: Iterable[tuple[str, str | None, float]], scales: Scales) -> Figures:
    """Report a linear model from its (feature, category, weight) rows."""
    return {"answer": {"weights": [tuple(row) for row in weights], "scales": scales}}


def from_standardised(keys: list[Key], weights: Any, intercept: float, scales: Scales) -> Figures:
    """Report a model that was fitted to standardised numbers, in the columns' own units."""
    result = {INTERCEPT: float(intercept)}
    for key, weight in zip(keys, weights.tolist(), strict=True):
        mean, spread = scales.get(key[0], (0, 1))
        result[key] = weight / spread
        result[INTERCEPT] -= weight / spread * mean
    return linear_model(((*key, weight) for key, weight in result.items()), scales)


def weights_of(model: Figures) -> dict[Key, float]:
    return {(feature, level): weight for feature, level, weight in model["answer"]["weights"]}


def weight_distance(label: str, model: Figures, reference: Figures) -> float:
    """Return the largest difference in standardised weights, in standard deviations of the label.

    The scales are those of the reference.
    """
    weights, expected = weights_of(model), weights_of(reference)
    if weights.keys() != expected.keys():
        return float("inf")
    scales = reference["answer"]["scales"]
    gaps = {key: weights[key] - weight for key, weight in expected.items()}
    for name, (mean, spread) in scales.items():
        if name != label:
            gaps[INTERCEPT] += gaps[name, None] * mean
            gaps[name, None] *= spread
    return float(np.abs(list(gaps.values())).max() / scales[label][1])

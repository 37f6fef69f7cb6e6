"""What every route is given, what it answers, and when two answers agree."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import psycopg

from benchmarks.tables.workloads import Workload

INTERCEPT = ("(intercept)", None)
NUMBER_TYPES = ("int2", "int4", "int8", "float4", "float8", "numeric")

Key = tuple[str, str | None]  # a feature, and its category as PostgreSQL casts it to text


@dataclass(frozen=True)
class Problem:
    """A workload with what the author of a peer's script would know: the types of its columns."""

    dsn: str
    workload: Workload
    types: dict[str, str]

    @classmethod
    def describe(cls, dsn: str, workload: Workload) -> Self:
        with psycopg.connect(dsn) as connection:
            return cls(dsn, workload, column_types(connection, workload.query))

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


@dataclass
class Answer:
    """A fitted model. A peer also gives the mean and spread of each number column."""

    weights: dict[Key, float]
    scales: dict[str, tuple[float, float]] = field(default_factory=dict)

    def distance(self, other: Self, label: str) -> float:
        """The largest difference between standardised weights, in spreads of the label."""
        if self.weights.keys() != other.weights.keys():
            return float("inf")
        gaps = {key: other.weights[key] - weight for key, weight in self.weights.items()}
        for name, (mean, spread) in self.scales.items():
            if name != label:
                gaps[INTERCEPT] += gaps[name, None] * mean
                gaps[name, None] *= spread
        return float(np.abs(list(gaps.values())).max() / self.scales[label][1])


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


def answer_in_own_units(
    keys: list[Key], weights: Any, intercept: float, scales: dict[str, tuple[float, float]]
) -> Answer:
    """The answer of a model that was fitted to standardised numbers."""
    result = {INTERCEPT: float(intercept)}
    for key, weight in zip(keys, weights.tolist(), strict=True):
        mean, spread = scales.get(key[0], (0, 1))
        result[key] = weight / spread
        result[INTERCEPT] -= weight / spread * mean
    return Answer(result, scales)

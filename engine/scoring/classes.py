"""The classes that a model predicts: their names, and their values in SQL and in Python."""

import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from joinfit.planner.features.roles import Feature

_INTEGER = re.compile(r"-?[0-9]+")
_FLOAT = re.compile(r"-?([0-9.]+(e[-+][0-9]+)?|Infinity)|NaN")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TIMESTAMP = re.compile(_DATE.pattern + r"T[0-9:.]+Z?")

# By SQL type: what parses a class's name, and the dtype of the result.
_PARSERS: dict[str, tuple[Callable[[str], Any], type]] = {
    "boolean": (lambda name: name == "true", np.bool_),
    "bigint": (int, np.int64),
    "numeric": (int, object),
    "float8": (float, np.float64),
    "date": (datetime.date.fromisoformat, object),
    "timestamp": (datetime.datetime.fromisoformat, object),
    "timestamptz": (datetime.datetime.fromisoformat, object),
    "uuid": (UUID, object),
    "text": (str, object),
}


@dataclass(frozen=True)
class Classes:
    """A label's distinct values, or a clustering's numbers, in the order of the scores.

    With two classes, the one at position `positive` is predicted where its probability is above
    `threshold`. Otherwise the first class with the highest score is predicted.
    """

    names: tuple[str, ...]  # as text, like the levels of a category
    positive: int = 1
    threshold: float = 0.5

    @classmethod
    def numbered(cls, count: int) -> Self:
        """Return the classes of a model with no label: its clusters, numbered from 1.

        A tie goes to the lower number. So of two clusters the second is the positive one, which
        must score strictly higher.
        """
        names = tuple(str(number) for number in range(1, count + 1))
        return cls(names, positive=min(1, count - 1))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def judged(self) -> list[int]:
        """The classes over which precision, recall and the areas under curves are averaged."""
        return [self.positive] if len(self) == 2 else list(range(len(self)))

    def sql_type(self, label: Feature) -> str:
        """Return the type of predictions: the label's, or a wider one. An enum gives text."""

        def all_match(pattern: re.Pattern[str]) -> bool:
            return all(map(pattern.fullmatch, self.names))

        if label.type_name == "uuid":
            return "uuid"
        if label.kind == "boolean":
            return "boolean"
        if label.kind == "number":
            if all_match(_INTEGER) and label.type_name not in ("float4", "float8"):
                return "bigint" if all(abs(int(name)) < 2**63 for name in self.names) else "numeric"
            if all_match(_FLOAT):
                return "float8"
        if label.kind == "instant":
            if all_match(_TIMESTAMP):
                return "timestamptz" if self.names[0].endswith("Z") else "timestamp"
            if all_match(_DATE):
                return "date"
        return "text"

    def values(self, label: Feature) -> NDArray[Any]:
        """Return the classes as the Python values of their `sql_type`."""
        parse, dtype = _PARSERS[self.sql_type(label)]
        return np.array([parse(name) for name in self.names], dtype)

"""A classifier's classes: their names, their values in Python, and how one is chosen."""

import datetime
import re
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from joinfit.planner.features.roles import Feature

_INTEGER = re.compile(r"-?[0-9]+")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TIMESTAMP = re.compile(_DATE.pattern + r"T[0-9:.]+Z?")


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]  # each as a level is named
    # Of two classes, the one that is predicted where its probability is above the threshold.
    # Of more, the first with the highest score is.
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
        """Those that precision, recall and the areas are about."""
        return [self.positive] if len(self) == 2 else list(range(len(self)))

    def sql_type(self, label: Feature) -> str:
        """The label's own type, or a wider one. An enum's values are text."""
        kind = label.kind

        def every(pattern: re.Pattern[str]) -> bool:
            return all(map(pattern.fullmatch, self.names))

        if label.type_name == "uuid":
            return "uuid"
        if kind == "number" and every(_INTEGER) and label.type_name not in ("float4", "float8"):
            return "bigint" if all(abs(int(name)) < 2**63 for name in self.names) else "numeric"
        if kind == "number":
            return "float8" if all(map(_is_float, self.names)) else "text"
        if kind == "instant" and every(_TIMESTAMP):
            return "timestamptz" if self.names[0].endswith("Z") else "timestamp"
        if kind == "instant" and every(_DATE):
            return "date"
        return "boolean" if kind == "boolean" else "text"

    def values(self, label: Feature) -> NDArray[Any]:
        read, dtype = _READERS[self.sql_type(label)]
        return np.array([read(name) for name in self.names], dtype)


def _is_float(name: str) -> bool:
    return bool(re.fullmatch(r"-?([0-9.]+(e[-+][0-9]+)?|Infinity)|NaN", name))


_READERS: dict[str, tuple[Any, type]] = {
    "boolean": ("true".__eq__, np.bool_),
    "bigint": (int, np.int64),
    "numeric": (int, object),
    "float8": (float, np.float64),
    "date": (datetime.date.fromisoformat, object),
    "timestamp": (datetime.datetime.fromisoformat, object),
    "timestamptz": (datetime.datetime.fromisoformat, object),
    "uuid": (UUID, object),
    "text": (str, object),
}

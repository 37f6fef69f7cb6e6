"""A trained model as plain data: what training returns and the registry stores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray


class Weight(NamedTuple):
    """A weight in its column's own units. `category` is None for a number and the NULL level."""

    feature: str
    category: str | None
    weight: float


@dataclass(frozen=True)
class Weights(Sequence[Weight]):
    """Weights as three columns, since making a tuple for each of a million is slow."""

    features: list[str]
    categories: list[str | None]
    values: NDArray[np.float64]

    @classmethod
    def of(cls, *runs: Iterable[Weight]) -> "Weights":
        """The runs, end to end."""
        if len(runs) == 1 and isinstance(runs[0], Weights):
            return runs[0]
        features, categories, values = [], [], [np.empty(0)]
        for run in runs:
            own = run if isinstance(run, Weights) else cls._of_rows(list(run))
            features += own.features
            categories += own.categories
            values.append(own.values)
        return cls(features, categories, np.concatenate(values))

    @classmethod
    def of_feature(
        cls, feature: str, categories: Iterable[str | None], values: NDArray[np.float64]
    ) -> "Weights":
        return cls([feature] * len(values), list(categories), values)

    @classmethod
    def _of_rows(cls, rows: list[Weight]) -> "Weights":
        values = np.array([row[2] for row in rows], np.float64)
        return cls([row[0] for row in rows], [row[1] for row in rows], values)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Weight]:
        return map(Weight, self.features, self.categories, self.values.tolist())

    @overload
    def __getitem__(self, at: int) -> Weight: ...
    @overload
    def __getitem__(self, at: slice) -> "Weights": ...
    def __getitem__(self, at: int | slice) -> "Weight | Weights":
        if isinstance(at, slice):
            return Weights(self.features[at], self.categories[at], self.values[at])
        return Weight(self.features[at], self.categories[at], float(self.values[at]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


@dataclass
class Vertices:
    """Learned vectors, a row for each vertex."""

    ids: list[str]  # each id as PostgreSQL prints it
    vectors: NDArray[np.float32]
    sides: list[str] | None = None  # of a bipartite graph: the name of each vertex's end


@dataclass
class Record:
    """Everything that a model is. Every dict here holds JSON values, except `arrays`."""

    # Filled in by the model type.
    parameters: dict[str, Any] = field(default_factory=dict)
    weights: Sequence[Weight] = field(default_factory=list)
    vertices: Vertices | None = None
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)  # numeric dtypes only
    metrics: dict[str, Any] = field(default_factory=dict)  # "on" says which rows they are of
    counts: dict[str, int] = field(default_factory=dict)
    plan: str = ""
    in_hand: Any = field(default=None, repr=False, compare=False)  # for this process: never stored

    # Filled in from the job.
    model_type: str = ""
    query: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)

    # Filled in by the registry.
    name: str | None = None
    version: int | None = None
    search_path: str | None = None  # under which the query is run again
    time_zone: str | None = None

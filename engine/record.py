"""A trained model as plain data: what training returns and the registry stores."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Weight(NamedTuple):
    """A weight in its column's own units. `category` is None for a number and the NULL level."""

    feature: str
    category: str | None
    weight: float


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
    weights: list[Weight] = field(default_factory=list)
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

"""A trained model as plain data, which training returns and the registry stores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.texts import Texts

_RUNS_TRIED = 16  # by `span_of`: a model of many groups has very many runs of one length


class Weight(NamedTuple):
    """A weight in its column's own units. `category` is None for a number and the NULL level."""

    feature: str
    category: str | None
    weight: float


@dataclass(frozen=True)
class Weights(Sequence[Weight]):
    """A sequence of `Weight`s, kept as columns because making a million tuples is slow.

    Consecutive weights of one feature form a run, so a category's name is stored once for all of
    its levels.
    """

    names: list[str]  # the feature of each run
    counts: Ints  # the length of each run
    categories: Texts  # one for each weight
    values: Floats

    @classmethod
    def of(cls, *runs: Iterable[Weight]) -> "Weights":
        """Concatenate several sequences of weights."""
        parts = [run if isinstance(run, Weights) else cls._of_rows(list(run)) for run in runs]
        if len(parts) == 1:
            return parts[0]
        return cls(
            [name for run in parts for name in run.names],
            np.concatenate([np.empty(0, np.int64), *(run.counts for run in parts)]),
            Texts.joined([run.categories for run in parts]),
            np.concatenate([np.empty(0), *(run.values for run in parts)]),
        )

    @classmethod
    def of_feature(
        cls, feature: str, categories: Iterable[str | None], values: Floats
    ) -> "Weights":
        """Make the weights of one feature, with a value for each category."""
        return cls([feature], np.array([len(values)]), Texts.of(categories), values)

    @classmethod
    def checked(
        cls, names: list[Any], counts: Ints, categories: Texts, values: Floats
    ) -> "Weights":
        """Make weights from untrusted columns, or raise `ValueError`.

        Adjacent runs of the same feature are merged.
        """
        if len(names) != len(counts) or not sum(counts.tolist()) == len(categories) == len(values):
            raise ValueError("its weights and their names differ in length")
        if not {*map(type, names)} <= {str} or (counts < 0).any():
            raise ValueError("its weights are not named by texts")
        if not np.isfinite(values).all():
            raise ValueError("its weights hold NaN or infinity")
        firsts = [i for i, name in enumerate(names) if i == 0 or name != names[i - 1]]
        counts = np.add.reduceat(counts, np.array(firsts, np.int64))
        return cls([names[i] for i in firsts], counts, categories, values)

    @classmethod
    def _of_rows(cls, rows: list[Weight]) -> "Weights":
        names, categories, values = zip(*rows, strict=True) if rows else ((), (), ())
        counts = np.ones(len(rows), np.int64)
        return cls(list(names), counts, Texts.of(categories), np.array(values, float))

    @property
    def features(self) -> list[str]:
        """The feature of each weight."""
        return list(chain.from_iterable(map(repeat, self.names, self.counts.tolist())))

    def span_of(self, categories: Texts, values: Floats | None = None) -> tuple[int, int] | None:
        """Return the (start, stop) of a run with exactly these categories, and values if given."""
        count = len(categories)
        for stop in self.counts.cumsum()[self.counts == count][:_RUNS_TRIED].tolist():
            span = slice(stop - count, stop)
            same_values = values is None or np.array_equal(self.values[span], values.ravel())
            if same_values and self.categories[span] == categories:
                return span.start, stop
        return None

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Weight]:
        return map(Weight, self.features, self.categories, self.values.tolist())

    @overload
    def __getitem__(self, index: int) -> Weight: ...
    @overload
    def __getitem__(self, index: slice) -> "Weights": ...
    def __getitem__(self, index: int | slice) -> "Weight | Weights":
        ends = self.counts.cumsum()
        if not isinstance(index, slice):
            value, run = self.values[index], ends.searchsorted(index % len(self), "right")
            return Weight(self.names[run], self.categories[index], float(value))
        first, stop, step = index.indices(len(self))
        if step != 1:
            return self._of_rows(list(self)[index])
        counts = np.diff(ends.clip(first, max(first, stop)), prepend=first)
        names = [self.names[run] for run in np.flatnonzero(counts).tolist()]
        return Weights(names, counts[counts > 0], self.categories[index], self.values[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


@dataclass
class Vertices:
    """Learned vectors, a row for each vertex."""

    ids: list[str]  # each id as PostgreSQL prints it
    vectors: NDArray[np.float32]
    sides: list[str] | None = None  # in a bipartite graph, the column that each vertex came from


@dataclass
class Record:
    """Everything that a model is. Every dict here holds JSON values, except `arrays`."""

    # Filled in by the model type.
    parameters: dict[str, Any] = field(default_factory=dict)
    weights: Sequence[Weight] = field(default_factory=list)
    vertices: Vertices | None = None
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)  # numeric dtypes only
    metrics: dict[str, Any] = field(default_factory=dict)  # "on" names the rows measured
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

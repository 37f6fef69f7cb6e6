"""Yield endless batches of a join's rows, as the query's columns or encoded as tensors.

The `Population` is the whole join, with each relation's rows kept once (see `population.py`). A
*chunk* is some joined rows that were drawn from one branch of a UNION ALL, as row numbers in each
relation. A category's values are its *levels*, and its *codes* are their indices.
"""

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from importlib.util import find_spec
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.job import Job
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.options import COMMON_OPTIONS, Option, check_option, check_options
from joinfit.engine.progress import Progress
from joinfit.engine.record import Record
from joinfit.engine.sample.encoding import BatchArrays, BatchEncoder, Encoding
from joinfit.engine.sample.population import Population, read_population
from joinfit.engine.training.data_options import find_column
from joinfit.errors import MissingDependency, OptionError
from joinfit.planner.features.roles import Feature
from joinfit.planner.features.values import INTEGERS
from joinfit.sql.select import one_select
from joinfit.sql.session import Session

_HAS_TORCH = find_spec("torch") is not None
if TYPE_CHECKING or _HAS_TORCH:
    import torch
    from torch.utils.data import IterableDataset
else:
    from collections.abc import Iterable as IterableDataset

OPTIONS = (
    *(option for option in COMMON_OPTIONS if option.name not in ("eval_fraction", "refit")),
    Option("batch_size", "int", 1024, at_least=1, at_most=2**24),
    Option("label", "text"),
    Option("categorical", "names", ()),
)

# Several batches are drawn at once: enough rows to repay Python's overhead, but few enough values
# to stay in the cache.
_DRAWN_ROWS, _DRAWN_VALUES = 4096, 1 << 19
_BYTES_PER_VALUE = 24  # in a batch: as it is drawn, as it is converted, and in the previous batch
_WORKERS = 1024  # of a DataLoader, each of which has its own count of the streams it has begun


def sample(session: Session, progress: Progress, query: Any, given: Mapping[str, Any]) -> "Sample":
    """Check the options, read the query, and return batches of its rows."""
    options = check_options(given, OPTIONS)
    try:
        job = Job(session, one_select(query), options, lambda _: Record(), progress)
        population, batch_size = read_population(job), options["batch_size"]
        columns = len(population.features.numbers) + len(population.features.coded)
        needed = _BYTES_PER_VALUE * batch_size * columns
        job.memory.require(needed, f"a batch of {batch_size:,} rows", "lower batch_size")
        return Sample(population, batch_size, options["seed"])
    finally:
        progress.close()


class _Batches(IterableDataset[dict[str, Any]]):
    """An endless dataset of rows that are drawn uniformly, with replacement.

    Each call of `iter`, in each DataLoader worker on each rank, begins an independent stream.
    """

    def __init__(self, population: Population, batch_size: int, seed: int) -> None:
        self.batch_size = batch_size
        self.seed = seed
        self._population = population
        # A loader copies the dataset for each epoch's workers, so they count in shared memory.
        self._streams_begun: Any = [0]
        if _HAS_TORCH:
            self._streams_begun = torch.zeros(_WORKERS, dtype=torch.int64, device="cpu")
            self._streams_begun.share_memory_()

    def __repr__(self) -> str:
        return f"<endless batches of {self.batch_size:,} from a join of {self.rows:,} rows>"

    @property
    def rows(self) -> int:
        """How many rows the join has."""
        return round(self._population.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rank, worker = _rank_and_worker()
        earlier = int(self._streams_begun[worker % _WORKERS])
        self._streams_begun[worker % _WORKERS] += 1
        return self._batches(np.random.default_rng([self.seed, rank, worker, earlier]))

    def _batches(self, random: np.random.Generator) -> Iterator[dict[str, Any]]:
        size = self.batch_size
        features = self._population.features
        rows = min(_DRAWN_ROWS, _DRAWN_VALUES // (len(features.numbers) + len(features.coded)))
        count = size * max(rows // size, 1)
        for chunks, order in self._population.draws(count, random):
            branches = [self._arrays(chunk) for chunk in chunks]
            drawn = branches[0]
            if len(branches) > 1:
                drawn = {
                    name: np.concatenate([branch[name] for branch in branches])[order]
                    for name in drawn
                }
            for start in range(0, count, size):
                yield {name: array[start : start + size] for name, array in drawn.items()}

    @abstractmethod
    def _arrays(self, chunk: Chunk) -> BatchArrays:
        """Return a chunk's rows as the arrays of a batch."""


class Sample(_Batches):
    """Endless uniform batches of a join's rows, with a NumPy array for each of its columns."""

    def __init__(self, population: Population, batch_size: int, seed: int) -> None:
        super().__init__(population, batch_size, seed)
        features = population.features
        with_nulls = {column for column, data in population.numbers() if np.isnan(data).any()}
        self._dtypes = []
        for column, feature in enumerate(features.numbers):
            exact = column not in with_nulls and feature.column not in population.copies.values()
            self._dtypes.append(np.int64 if exact and self._is_integer(feature) else np.float64)
        levels: list[Sequence[str | None]] = [*population.levels, population.classes]
        self._levels = list(map(self._level_values, features.coded, levels))

    def encoded(
        self, id_columns: Any = None, *, like: Encoding | Mapping[str, Any] | None = None
    ) -> "Encoded":
        """Return the same rows as tensors that a network can take.

        `id_columns` are left out. To encode test rows as the training rows were, pass the training
        sample's `encoding` as `like`.
        """
        if not _HAS_TORCH:
            raise MissingDependency("an encoded sample needs Torch: install joinfit[graph]")
        if isinstance(like, Mapping) and like.keys() == {f.name for f in fields(Encoding)}:
            like = Encoding(**like)
        if like is not None and (id_columns or not isinstance(like, Encoding)):
            raise OptionError("`like` takes another sample's `.encoding`, and no id_columns")
        given = check_option(Option("id_columns", "names", ()), id_columns)
        ids = {find_column("id_columns", name, list(self._population.columns)) for name in given}
        encoding = like or Encoding.of(self._population, ids)
        return Encoded(self._population, self.batch_size, self.seed, encoding)

    def _arrays(self, chunk: Chunk) -> BatchArrays:
        features = self._population.features
        numbers, arrays = {}, {}
        if features.target == "number":
            numbers[0] = chunk.label
        elif features.target == "class":
            arrays[features.groups[0].column] = self._levels[-1].take(chunk.label.astype(np.intp))
        for relation, rows in chunk.rows.reach():
            if rows is None:
                continue  # the chunk's own table has no features, only links to the relations
            values = relation.numbers.take(rows, axis=0).T
            numbers.update(zip(relation.number_columns, values, strict=True))
            by_category = relation.codes.take(rows, axis=0).T
            for category, codes in zip(relation.categories, by_category, strict=True):
                arrays[features.categories[category].column] = self._levels[category].take(codes)
        # An array column of the query is several consecutive numbers.
        for name, elements in groupby(sorted(numbers), lambda c: features.numbers[c].column):
            columns = list(elements)
            if features.numbers[columns[0]].element:
                arrays[name] = np.column_stack([numbers[column] for column in columns])
            else:
                arrays[name] = numbers[columns[0]].astype(self._dtypes[columns[0]])
        arrays |= {name: arrays[copy] for copy, name in self._population.copies.items()}
        return {name: arrays[name] for name in self._population.columns}

    def _is_integer(self, feature: Feature) -> bool:
        if feature.column in self._population.copies:
            return True
        column = self._population.columns.get(feature.column)
        return column is not None and column.type_name in INTEGERS

    def _level_values(self, feature: Feature, levels: Sequence[str | None]) -> NDArray[Any]:
        """Return a category's levels as booleans, integers or texts, with None for NULL."""
        values: list[Any]
        if feature.kind == "boolean":
            values = [None if level is None else level == "true" for level in levels]
        elif self._is_integer(feature):
            values = [None if level is None else int(level) for level in levels]
        else:
            return np.array(levels, object)
        return np.array(values, object if None in levels else None)


class Encoded(_Batches):
    """Endless uniform batches of a join's rows, as tensors.

    A batch has standardised float32 `numbers` of shape (batch_size, numbers), int64 `categories` of
    shape (batch_size, categories), and a `label` of shape (batch_size,) if one was named.
    """

    def __init__(self, rows: Population, batch_size: int, seed: int, encoding: Encoding) -> None:
        super().__init__(rows, batch_size, seed)
        self.encoding = encoding
        self._encoder = BatchEncoder(encoding, rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(_as_tensors, super().__iter__())

    def _arrays(self, chunk: Chunk) -> BatchArrays:
        return self._encoder(chunk)


def _as_tensors(batch: BatchArrays) -> dict[str, Any]:
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def _rank_and_worker() -> tuple[int, int]:
    if not _HAS_TORCH:
        return 0, 0
    worker = torch.utils.data.get_worker_info()
    # A spawned worker has no process group, but torchrun's variable reaches it.
    ranked = torch.distributed.is_available() and torch.distributed.is_initialized()
    rank = torch.distributed.get_rank() if ranked else int(os.environ.get("RANK", 0))
    return rank, worker.id if worker else 0

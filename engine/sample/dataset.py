"""Endless batches of a join's rows: as the query's columns, or encoded as tensors."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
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
from joinfit.engine.sample.encoding import Arrays, Encoder, Encoding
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

_DRAWN_ROWS = 4096  # at a time: enough to repay Python, and few enough to stay in the cache
_DRAWN_VALUES = 1 << 19  # which makes them fewer where they are wide
_WORKERS = 1024  # of a loader, whose passes are counted apart


def sample(session: Session, progress: Progress, query: Any, given: Mapping[str, Any]) -> "Sample":
    options = check_options(given, OPTIONS)
    try:
        job = Job(session, one_select(query), options, lambda _: Record(), progress)
        return Sample(read_population(job), options["batch_size"], options["seed"])
    finally:
        progress.close()


class _Batches(IterableDataset[dict[str, Any]]):
    """Each `iter`, in each loader's worker on each rank, begins a stream of its own."""

    def __init__(self, population: Population, batch_size: int, seed: int) -> None:
        self.batch_size = batch_size
        self.seed = seed
        self._population = population
        # A loader copies the dataset for each epoch's workers, so they count in shared memory.
        self._passes: Any = [0]
        if _HAS_TORCH:
            self._passes = torch.zeros(_WORKERS, dtype=torch.int64, device="cpu")
            self._passes.share_memory_()

    def __repr__(self) -> str:
        return f"<endless batches of {self.batch_size:,} from a join of {self.rows:,} rows>"

    @property
    def rows(self) -> int:
        """Of the join."""
        return round(self._population.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rank, worker = _stream()
        earlier = int(self._passes[worker % _WORKERS])
        self._passes[worker % _WORKERS] += 1
        return self._batches(np.random.default_rng([self.seed, rank, worker, earlier]))

    def _batches(self, random: np.random.Generator) -> Iterator[dict[str, Any]]:
        size = self.batch_size
        features = self._population.features
        rows = min(_DRAWN_ROWS, _DRAWN_VALUES // (len(features.numbers) + len(features.coded)))
        count = size * max(rows // size, 1)
        for chunks, order in self._population.draws(count, random):
            drawn, *more = map(self._arrays, chunks)
            if more:
                drawn = {
                    k: np.concatenate([v, *(m[k] for m in more)])[order] for k, v in drawn.items()
                }
            for start in range(0, count, size):
                yield {name: array[start : start + size] for name, array in drawn.items()}

    @abstractmethod
    def _arrays(self, chunk: Chunk) -> Arrays: ...


class Sample(_Batches):
    """A batch has a NumPy array for each column of the query."""

    def __init__(self, population: Population, batch_size: int, seed: int) -> None:
        super().__init__(population, batch_size, seed)
        features = population.features
        nulls = {slot for slot, column in population.numbers() if np.isnan(column).any()}
        rounded = population.copies.values()
        self._dtypes = [
            np.int64
            if self._is_integer(f) and slot not in nulls and f.column not in rounded
            else np.float64
            for slot, f in enumerate(features.numbers)
        ]
        levels = [*population.levels, population.classes]
        self._values = [self._typed(f, own) for f, own in zip(features.coded, levels, strict=False)]

    def encoded(
        self, id_columns: Any = None, *, like: Encoding | Mapping[str, Any] | None = None
    ) -> "Encoded":
        """The same rows as tensors, without the `id_columns`, or `like` another sample's."""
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

    def _arrays(self, chunk: Chunk) -> Arrays:
        features = self._population.features
        numbers, found = {}, {}
        if features.target == "number":
            numbers[0] = chunk.label
        elif features.target == "class":
            found[features.groups[0].column] = self._values[-1].take(chunk.label.astype(np.intp))
        for relation, rows in chunk.rows.reach():
            if rows is not None:
                numbers |= zip(
                    relation.number_columns, relation.numbers.take(rows, axis=0).T, strict=True
                )
                codes = relation.codes.take(rows, axis=0).T
                for category, own in zip(relation.categories, codes, strict=True):
                    found[features.categories[category].column] = self._values[category].take(own)
        for name, own in groupby(sorted(numbers), lambda slot: features.numbers[slot].column):
            slot, *more = own
            if features.numbers[slot].element:
                found[name] = np.column_stack([numbers[each] for each in (slot, *more)])
            else:
                found[name] = numbers[slot].astype(self._dtypes[slot])
        found |= {name: found[copy] for copy, name in self._population.copies.items()}
        return {name: found[name] for name in self._population.columns}

    def _is_integer(self, feature: Feature) -> bool:
        column = self._population.columns.get(feature.column)
        return column.type_name in INTEGERS if column else feature.column in self._population.copies

    def _typed(self, feature: Feature, levels: Any) -> NDArray[Any]:
        """Levels as the values that they stand for."""
        value: Callable[[str], Any] = int if self._is_integer(feature) else str
        value = "true".__eq__ if feature.kind == "boolean" else value
        plain = value is not str and None not in levels
        return np.array(
            [None if v is None else value(v) for v in levels], None if plain else object
        )


class Encoded(_Batches):
    """A batch has tensors: standardised `numbers`, the indices of `categories`, and any `label`."""

    def __init__(self, rows: Population, batch_size: int, seed: int, encoding: Encoding) -> None:
        super().__init__(rows, batch_size, seed)
        self.encoding = encoding
        self._encoder = Encoder(encoding, rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        batches = super().__iter__()
        return ({name: torch.from_numpy(each) for name, each in b.items()} for b in batches)

    def _arrays(self, chunk: Chunk) -> Arrays:
        return self._encoder(chunk)


def _stream() -> tuple[int, int]:
    if not _HAS_TORCH:
        return 0, 0
    worker = torch.utils.data.get_worker_info()
    # A spawned worker has no process group, but torchrun's variable reaches it.
    ranked = torch.distributed.is_available() and torch.distributed.is_initialized()
    rank = torch.distributed.get_rank() if ranked else int(os.environ.get("RANK", 0))
    return rank, worker.id if worker else 0

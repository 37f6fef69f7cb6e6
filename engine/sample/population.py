"""Read the join that a sample is drawn from, and compute the statistics that standardise it.

The join is *factorised*: it is a tree with a `Factor` for each relation, which holds that
relation's rows once. The *root* is the top of the tree. If it is too large for memory it is
*spilled* to a file, and read in *windows* of consecutive rows. A *chunk* is some joined rows that
were drawn.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from math import hypot

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.job import Job
from joinfit.engine.join.column_stats import is_constant
from joinfit.engine.join.rows.assemble import FactorisedJoin
from joinfit.engine.join.rows.enumeration import RowChoices, make_chunk
from joinfit.engine.join.rows.factor import Factor, concatenate_roots, total_rows
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.read import read_factors
from joinfit.engine.join.rows.sampler import JoinSampler
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.sample.spilled import SpilledRootReader, row_bytes
from joinfit.engine.training.data_options import features_from_options
from joinfit.errors import DataError
from joinfit.planner.features import values
from joinfit.planner.features.roles import Features, LabelKind
from joinfit.planner.holdout.split import Split
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier

_EXACT_IN_FLOAT8 = 2**53  # float8 holds every integer below this
_WINDOWS_IN_MEMORY_LIMIT = 16  # a window on a spilled root takes this part of memory_limit


@dataclass(frozen=True)
class Population:
    """A join in factorised form. It holds no connection, so it can go to another process."""

    columns: dict[str, Column]  # of the query, by name
    features: Features
    levels: list[list[str | None]]  # the distinct values of each category
    classes: list[str]  # the label's values, if it is a class
    samplers: list[JoinSampler]  # one for each branch of a union
    rows: float  # of the join
    # A bigint that float8 would round is also read as a category. This maps that copy's name to
    # the name of the column.
    copies: dict[str, str]
    spilled: SpilledRootReader | None  # for roots that do not fit in memory

    def draws(
        self, size: int, random: np.random.Generator
    ) -> Iterator[tuple[list[Chunk], Ints | None]]:
        """Yield `size` independent rows for ever: a chunk from each branch, and how to mix them.

        The rows depend on `random` alone, and not on how many are drawn ahead.
        """
        shares = [sampler.root.joined_rows / self.rows for sampler in self.samplers]
        ahead = max(self.spilled.window_rows // size, 1) if self.spilled else 1
        while True:
            draws, orders = [], []
            for _ in range(ahead):
                sizes = zip(self.samplers, random.multinomial(size, shares), strict=True)
                draws.append([sampler.draw(0, rows, random) for sampler, rows in sizes])
                orders.append(random.permutation(size) if len(shares) > 1 else None)
            branches = [
                self._chunks(sampler.root, [draw[i] for draw in draws])
                for i, sampler in enumerate(self.samplers)
            ]
            for order, *chunks in zip(orders, *branches, strict=True):
                yield chunks, order

    def numbers(self) -> Iterator[tuple[int, Floats]]:
        """Yield the index and stored values of each column of numbers, perhaps in several parts."""
        for root in (sampler.root for sampler in self.samplers):
            for factor in chain(self._windows(root), list(root.walk())[1:]):
                yield from self._columns(factor)

    @cached_property
    def means_and_scales(self) -> tuple[Floats, Floats]:
        """Each column's mean over the join, and its standard deviation with NULL as that mean.

        A constant column is given a deviation of 1, so that its rounding is not magnified.
        """
        parts = defaultdict(list)
        for factor, repeats in self._repeats():
            for column, data in self._columns(factor):
                used = (repeats > 0) & ~np.isnan(data)
                if used.any():
                    shares = repeats[used] / self.rows
                    parts[column].append((*_mean_and_deviation(data[used], shares), shares.sum()))
        means, deviations, present = np.zeros((3, len(self.features.numbers)))
        for column, statistics in parts.items():
            # The variance is that of the parts' means, plus the mean of their variances.
            part_means, part_deviations, shares = np.transpose(statistics)
            means[column], between = _mean_and_deviation(part_means, shares)
            deviations[column] = hypot(between, *_mean_and_deviation(part_deviations, shares))
            present[column] = shares.sum()
        constant = is_constant(self.features.numbers, means, deviations)
        return means, np.where(constant, 1, deviations * np.sqrt(present))

    def _chunks(self, root: Factor, draws: list[RowChoices]) -> list[Chunk]:
        if self.spilled:
            root, draws = self.spilled.gather(root, draws)
        return [make_chunk(root, draw, fold=0, link_root=True) for draw in draws]

    def _windows(self, root: Factor) -> Iterable[Factor]:
        return self.spilled.windows(root) if self.spilled else [root]

    def _columns(self, factor: Factor) -> Iterator[tuple[int, Floats]]:
        yield from zip(factor.rows.number_columns, factor.rows.numbers.T, strict=True)
        if factor.label is not None and self.features.target == "number":
            yield 0, factor.label

    def _repeats(self) -> Iterator[tuple[Factor, Floats]]:
        """Yield each relation, or window of one, with how often the join repeats each row."""
        for sampler in self.samplers:
            below: dict[Factor, Floats] = {}
            for window in self._windows(sampler.root):
                repeats = window.marginals(lambda factor: np.ones(factor.rows.size))
                yield window, repeats.pop(window)
                below = {factor: times + below.get(factor, 0) for factor, times in repeats.items()}
            yield from below.items()


def _mean_and_deviation(numbers: Floats, shares: Floats) -> tuple[float, float]:
    """Return the weighted mean and standard deviation of numbers of any size."""
    # Scaled by a power of two, no square overflows. Shifted, a constant has no deviation at all.
    exponent = np.frexp(abs(numbers).max())[1]
    numbers = np.ldexp(numbers, -exponent)
    shifted = numbers - numbers[0]
    mean = shares @ shifted / shares.sum()
    deviation = np.sqrt(shares @ (shifted - mean) ** 2 / shares.sum())
    return np.ldexp(numbers[0] + mean, exponent), np.ldexp(deviation, exponent)


def read_population(job: Job) -> Population:
    """Read the job's query. It is read again, with exact copies, if a bigint was rounded."""
    population = _read(job, {})
    numbers = population.features.numbers
    rounded = set()
    for column, data in population.numbers():
        name = numbers[column].column
        if population.columns[name].type_name == "int8" and (abs(data) >= _EXACT_IN_FLOAT8).any():
            rounded.add(name)
    if not rounded:
        return population
    unused_names = (f"exact{i}" for i in count() if f"exact{i}" not in population.columns)
    copies = dict(zip(unused_names, sorted(rounded), strict=False))
    added = ", ".join(f"{identifier(name)} AS {copy}" for copy, name in copies.items())
    population.samplers.clear()  # so as not to hold the join twice
    return _read(replace(job, query=f"SELECT *, {added} FROM ({job.query}) q"), copies)


def _read(job: Job, copies: dict[str, str]) -> Population:
    described: dict[str, Column] = {}

    def choose(columns: Sequence[Column], catalog: Catalog) -> tuple[Features, Split]:
        described.update({column.name: column for column in columns if column.name not in copies})
        texts = [column.name for column in columns if values.kind_of(column) == "text"]
        options = job.options | {"categorical": [*job.options["categorical"], *copies, *texts]}
        target: LabelKind | None = "none" if options["label"] is None else None
        return features_from_options(job.query, options, columns, catalog, target), Split()

    join = read_factors(job, choose)
    for notice in join.features.key_notices():
        job.notice(notice)
    try:
        with job.memory.active():
            samplers = _samplers(join)
    finally:
        join.store.close()
    rows = total_rows(sampler.root.joined_rows for sampler in samplers)
    return Population(
        described,
        join.features,
        list(map(list, join.levels)),
        join.classes,
        samplers,
        rows,
        copies,
        _spilled_reader(
            [sampler.root for sampler in samplers], join.store, job.memory.enforced_limit
        ),
    )


def _spilled_reader(
    roots: list[Factor], store: ArrayStore, memory_limit: int
) -> SpilledRootReader | None:
    """Return a reader that works a window at a time, if the roots do not fit in memory."""
    if sum(root.rows.size * row_bytes(root) for root in roots) <= memory_limit // 2:
        return None
    return SpilledRootReader(
        store, max(memory_limit // _WINDOWS_IN_MEMORY_LIMIT // max(map(row_bytes, roots)), 1)
    )


def _samplers(join: FactorisedJoin) -> list[JoinSampler]:
    if not join.trees:
        which = "labelled rows" if join.unlabelled else "rows"
        raise DataError(f"there is nothing to sample: the query returns no {which}")
    return [JoinSampler(concatenate_roots(parts, join.store)) for parts in join.trees]

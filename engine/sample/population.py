"""Reading the join that a sample is drawn from."""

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
from joinfit.engine.join.rows.factor import Factor, total_rows
from joinfit.engine.join.rows.factoring import FactorisedJoin, read_factors
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.listing import Choices, chunk_of, whole
from joinfit.engine.join.rows.sampler import JoinSampler
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.sample.sweeping import Sweeper, row_bytes
from joinfit.engine.training.data_options import features_from_options
from joinfit.errors import DataError
from joinfit.planner.features import values
from joinfit.planner.features.roles import Features, LabelKind
from joinfit.planner.holdout.split import Split
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier

_EXACT = 2**53  # float8 holds every integer below this


@dataclass(frozen=True)
class Population:
    """A join in factorised form. It holds no connection, so it can go to another process."""

    columns: dict[str, Column]
    features: Features
    levels: list[list[str | None]]
    classes: list[str]
    samplers: list[JoinSampler]  # one for each branch of a union
    rows: float  # of the join
    # A bigint that float8 would round is also read as levels: its name, by that copy's.
    copies: dict[str, str]
    sweeper: Sweeper | None  # for roots that do not fit in memory

    def draws(
        self, size: int, random: np.random.Generator
    ) -> Iterator[tuple[list[Chunk], Ints | None]]:
        """Yield `size` independent rows for ever: a chunk from each branch, and how to mix them.

        The rows depend on `random` alone, and not on how many are drawn ahead.
        """
        shares = [sampler.root.joined_rows / self.rows for sampler in self.samplers]
        ahead = max(self.sweeper.window_rows // size, 1) if self.sweeper else 1
        while True:
            draws, orders = [], []
            for _ in range(ahead):
                counts = zip(self.samplers, random.multinomial(size, shares), strict=True)
                draws.append([sampler.draw(0, own, random) for sampler, own in counts])
                orders.append(random.permutation(size) if len(shares) > 1 else None)
            branches = [
                self._chunks(sampler.root, [draw[i] for draw in draws])
                for i, sampler in enumerate(self.samplers)
            ]
            for order, *chunks in zip(orders, *branches, strict=True):
                yield chunks, order

    def numbers(self) -> Iterator[tuple[int, Floats]]:
        """Yield each stored column of numbers with its slot, perhaps in several pieces."""
        for root in (sampler.root for sampler in self.samplers):
            for factor in chain(self._windows(root), list(root.walk())[1:]):
                yield from self._columns(factor)

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """Return each slot's mean over the join, and its standard deviation once that fills NULL.

        A constant column is given a deviation of 1, so that its rounding is not magnified.
        """
        pieces = defaultdict(list)
        for factor, repeats in self._repeats():
            for slot, column in self._columns(factor):
                if (used := (repeats > 0) & ~np.isnan(column)).any():
                    shares = repeats[used] / self.rows
                    pieces[slot].append((*_moments(column[used], shares), shares.sum()))
        means, deviations, present = np.zeros((3, len(self.features.numbers)))
        for slot, own in pieces.items():
            # The variance is that of the pieces' means, plus the mean of their variances.
            piece_means, piece_deviations, shares = np.transpose(own)
            means[slot], between = _moments(piece_means, shares)
            deviations[slot] = hypot(between, *_moments(piece_deviations, shares))
            present[slot] = shares.sum()
        constant = is_constant(self.features.numbers, means, deviations)
        return means, np.where(constant, 1, deviations * np.sqrt(present))

    def _chunks(self, root: Factor, draws: list[Choices]) -> list[Chunk]:
        if self.sweeper:
            root, draws = self.sweeper.gather(root, draws)
        return [chunk_of(root, draw, 0, True, np.asarray) for draw in draws]

    def _windows(self, root: Factor) -> Iterable[Factor]:
        return self.sweeper.windows(root) if self.sweeper else [root]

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
                below = {factor: own + below.get(factor, 0) for factor, own in repeats.items()}
            yield from below.items()


def _moments(numbers: Floats, shares: Floats) -> tuple[float, float]:
    """Return the weighted mean and standard deviation of numbers of any size."""
    # Scaled by a power of two, no square overflows. Shifted, a constant has no deviation at all.
    exponent = np.frexp(abs(numbers).max())[1]
    numbers = np.ldexp(numbers, -exponent)
    shifted = numbers - numbers[0]
    mean = shares @ shifted / shares.sum()
    deviation = np.sqrt(shares @ (shifted - mean) ** 2 / shares.sum())
    return np.ldexp(numbers[0] + mean, exponent), np.ldexp(deviation, exponent)


def read_population(job: Job) -> Population:
    found = _read(job, {})
    numbers = found.features.numbers
    rounded = {
        numbers[slot].column
        for slot, column in found.numbers()
        if found.columns[numbers[slot].column].type_name == "int8" and (abs(column) >= _EXACT).any()
    }
    if not rounded:
        return found
    free = (name for i in count() if (name := f"exact{i}") not in found.columns)
    copies = dict(zip(free, sorted(rounded), strict=False))
    added = ", ".join(f"{identifier(name)} AS {copy}" for copy, name in copies.items())
    found.samplers.clear()  # not to hold the join twice
    return _read(replace(job, query=f"SELECT *, {added} FROM ({job.query}) q"), copies)


def _read(job: Job, copies: dict[str, str]) -> Population:
    described: dict[str, Column] = {}

    def choose(columns: Sequence[Column], catalog: Catalog) -> tuple[Features, Split]:
        described.update({column.name: column for column in columns if column.name not in copies})
        other = (c.name for c in columns if values.kind_of(c) == "text")
        options = job.options | {"categorical": [*job.options["categorical"], *copies, *other]}
        target: LabelKind | None = "none" if options["label"] is None else None
        return features_from_options(job.query, options, columns, catalog, target), Split()

    factored = read_factors(job, choose)
    for notice in factored.features.key_notices():
        job.notice(notice)
    try:
        with job.memory.active():
            samplers = _samplers(factored)
    finally:
        factored.store.close()
    rows = total_rows(sampler.root.joined_rows for sampler in samplers)
    return Population(
        described,
        factored.features,
        list(map(list, factored.levels)),
        factored.classes,
        samplers,
        rows,
        copies,
        _sweeper([sampler.root for sampler in samplers], factored.store, job.memory.enforced_limit),
    )


def _sweeper(roots: list[Factor], store: ArrayStore, memory_limit: int) -> Sweeper | None:
    if sum(root.rows.size * row_bytes(root) for root in roots) <= memory_limit // 2:
        return None
    return Sweeper(store, max(memory_limit // 16 // max(map(row_bytes, roots)), 1))


def _samplers(factored: FactorisedJoin) -> list[JoinSampler]:
    if not factored.trees:
        which = "labelled rows" if factored.unlabelled else "rows"
        raise DataError(f"there is nothing to sample: the query returns no {which}")
    return [JoinSampler(whole(pieces, factored.store)) for pieces in factored.trees]

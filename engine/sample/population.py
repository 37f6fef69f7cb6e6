"""Reading the join that a sample is drawn from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.evaluator.spread import is_constant
from joinfit.engine.job import Job
from joinfit.engine.models import table
from joinfit.engine.normalised.factor import Factor, total_rows
from joinfit.engine.normalised.factoring import Factored, read_factors
from joinfit.engine.normalised.listing import chunk_of, whole
from joinfit.engine.normalised.relation import Chunk
from joinfit.engine.normalised.sampler import Sampler
from joinfit.errors import DataError
from joinfit.planner import values
from joinfit.planner.features import Features, Target
from joinfit.planner.split import Split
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
    samplers: list[Sampler]  # one for each branch of a union
    rows: float  # of the join
    # A bigint that float8 would round is also read as levels: its name, by that copy's.
    copies: dict[str, str]

    def draw(self, size: int, random: np.random.Generator) -> Iterator[Chunk]:
        """Independent rows, a chunk from each branch."""
        shares = [sampler.root.joined_rows / self.rows for sampler in self.samplers]
        for sampler, own in zip(self.samplers, random.multinomial(size, shares), strict=True):
            yield chunk_of(sampler.root, sampler.draw(0, own, random), 0, True, np.asarray)

    def numbers(self) -> Iterator[tuple[int, Factor, Floats]]:
        """Each stored column of numbers, with its slot."""
        for factor in (f for sampler in self.samplers for f in sampler.root.walk()):
            for slot, column in zip(factor.rows.slots, factor.rows.numbers.T, strict=True):
                yield slot, factor, column
            if factor.label is not None and self.features.target == "number":
                yield 0, factor, factor.label

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """Return each slot's mean over the join, and its standard deviation once that fills NULL.

        A constant column is given a deviation of 1, so that its rounding is not magnified.
        """
        repeats: dict[Factor, Floats] = {}
        for sampler in self.samplers:
            repeats |= sampler.root.marginals(lambda factor: np.ones(factor.rows.size))
        columns = defaultdict(list)
        for slot, factor, column in self.numbers():
            used = (repeats[factor] > 0) & ~np.isnan(column)
            columns[slot].append((column[used], repeats[factor][used] / self.rows))
        means, deviations, present = np.zeros((3, len(self.features.numbers)))
        for slot, parts in columns.items():
            numbers, shares = map(np.concatenate, zip(*parts, strict=True))
            means[slot], deviations[slot] = _moments(numbers, shares)
            present[slot] = shares.sum()
        constant = is_constant(self.features.numbers, means, deviations)
        return means, np.where(constant, 1, deviations * np.sqrt(present))


def _moments(numbers: Floats, shares: Floats) -> tuple[float, float]:
    """Return the weighted mean and standard deviation of numbers of any size."""
    if not len(numbers):
        return 0, 0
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
        for slot, _, column in found.numbers()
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
        target: Target | None = "none" if options["label"] is None else None
        return table.features_of(job.query, options, columns, catalog, target), Split()

    factored = read_factors(job, choose)
    try:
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
    )


def _samplers(factored: Factored) -> list[Sampler]:
    if not factored.trees:
        which = "labelled rows" if factored.unlabelled else "rows"
        raise DataError(f"there is nothing to sample: the query returns no {which}")
    return [Sampler(whole(pieces, factored.store)) for pieces in factored.trees]

"""Reading the join that a sample is drawn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from joinfit.engine.evaluator.blocks import Floats
from joinfit.engine.job import Job
from joinfit.engine.models import table
from joinfit.engine.normalised.factor import Factor
from joinfit.engine.normalised.listing import chunk_of, whole
from joinfit.engine.normalised.reading import Reading, read
from joinfit.engine.normalised.relation import Chunk
from joinfit.engine.normalised.sampler import Sampler
from joinfit.errors import DataError, LimitError
from joinfit.planner import values
from joinfit.planner.features import Features, Target
from joinfit.planner.split import Split
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column

_EXACT = 2**53  # float8 holds every integer below this


@dataclass(frozen=True)
class Population:
    """A join in factorised form. It holds no connection, so it can go to another process."""

    columns: dict[str, Column]
    features: Features
    levels: list[list[str | None]]
    classes: list[str]
    samplers: list[Sampler]  # one for each branch of a union

    @property
    def rows(self) -> float:
        return sum(sampler.root.joined_rows for sampler in self.samplers)

    def draw(self, count: int, random: np.random.Generator) -> Iterator[Chunk]:
        """Independent rows, a chunk from each branch."""
        shares = [sampler.root.joined_rows / self.rows for sampler in self.samplers]
        for sampler, own in zip(self.samplers, random.multinomial(count, shares), strict=True):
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
        """By slot: the mean over the join, and the standard deviation once that fills NULL."""
        repeats: dict[Factor, Floats] = {}
        for sampler in self.samplers:
            repeats |= sampler.root.marginals(lambda factor: np.ones(factor.rows.size))
        present, sums, squares = np.zeros((3, len(self.features.numbers)))
        for slot, factor, column in self.numbers():
            present[slot] += repeats[factor] @ ~np.isnan(column)
            sums[slot] += repeats[factor] @ np.nan_to_num(column)
        means = sums / np.maximum(present, 1)
        for slot, factor, column in self.numbers():
            squares[slot] += repeats[factor] @ np.nan_to_num(column - means[slot]) ** 2
        deviations = np.sqrt(squares / self.rows)
        return means, np.where(deviations > 1e-14 * abs(means), deviations, 1)


def read_population(job: Job) -> Population:
    levelled: set[str] = set()
    while True:
        found = _read(job, levelled)
        numbers = found.features.numbers
        # A bigint that float8 would round is read again, as levels.
        rounded = {
            numbers[slot].column
            for slot, _, column in found.numbers()
            if found.columns[numbers[slot].column].type_name == "int8"
            and (abs(column) >= _EXACT).any()
        }
        if not rounded:
            return found
        levelled |= rounded


def _read(job: Job, levelled: set[str]) -> Population:
    described: dict[str, Column] = {}

    def choose(columns: Sequence[Column], catalog: Catalog) -> tuple[Features, Split]:
        described.update({column.name: column for column in columns})
        other = (c.name for c in columns if values.kind_of(c) == "text")
        options = job.options | {"categorical": [*job.options["categorical"], *levelled, *other]}
        target: Target | None = "none" if options["label"] is None else None
        return table.features_of(job.query, options, columns, catalog, target), Split()

    reading = read(job, choose)
    try:
        return Population(
            described, reading.features, reading.levels, reading.classes, _samplers(reading)
        )
    finally:
        reading.store.close()


def _samplers(reading: Reading) -> list[Sampler]:
    if not reading.trees:
        which = "labelled rows" if reading.unlabelled else "rows"
        raise DataError(f"there is nothing to sample: the query returns no {which}")
    roots = [whole(pieces, reading.store) for pieces in reading.trees]
    if not np.isfinite(sum(root.joined_rows for root in roots)):
        raise LimitError("the join has too many rows to count")
    return [Sampler(root) for root in roots]

"""How a join's columns become a network's inputs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Chunk, FeatureTable
from joinfit.engine.sample._encoding import encode_rows
from joinfit.engine.sample.population import Population
from joinfit.errors import DataError, QueryError

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Encoding:
    """Plain lists, so that `dataclasses.asdict` of it can be saved with a network's weights."""

    numbers: list[str]
    means: list[float]
    scales: list[float]
    categories: dict[str, list[str | None]]  # the index after a category's levels is for any other
    classes: list[str]

    @classmethod
    def of(cls, population: Population, id_columns: Collection[str]) -> Self:
        features, (means, scales) = population.features, population.moments
        id_columns = {*id_columns, *features.row_keys}
        slots = [s for s, f in enumerate(features.numbers) if s and f.column not in id_columns]
        levels = zip(features.categories, population.levels, strict=True)
        left_out = {*id_columns, *population.copies}
        return cls(
            [features.numbers[slot].name for slot in slots],
            means[slots].tolist(),
            scales[slots].tolist(),
            {f.column: own for f, own in levels if f.column not in left_out},
            population.classes,
        )


class Encoder:
    """Applies an encoding to a population, whose columns bind by name."""

    def __init__(self, encoding: Encoding, population: Population) -> None:
        self._encoding = encoding
        self._features = features = population.features
        numbers = [f.name for f in features.numbers]
        categories = [f.column for f in features.categories]
        self._slots = _bound(encoding.numbers, numbers, "number", categories)
        self._coded = _bound(encoding.categories, categories, "category", numbers)
        self._recoded = {
            place: _places(population.levels[own], known)
            for place, (own, known) in enumerate(
                zip(self._coded, encoding.categories.values(), strict=True)
            )
            if population.levels[own] != known
        }
        if features.target == "number" and encoding.classes:
            raise QueryError(
                "the label is a number, but has classes in `like`: give both the same `categorical`"
            )
        if unseen := set(population.classes) - set(encoding.classes):
            raise DataError(f"the label has the class {min(unseen)!r}, which `like` does not")
        self._classes = _places(population.classes, encoding.classes)
        factors = (factor for sampler in population.samplers for factor in sampler.root.walk())
        self._placed = {
            (f.rows.number_columns, f.rows.categories): self._place(f.rows) for f in factors
        }

    def __call__(self, chunk: Chunk) -> Arrays:
        numbers = np.empty((chunk.rows.size, len(self._slots)), np.float32)
        categories = np.empty((chunk.rows.size, len(self._coded)), np.int64)
        for relation, rows in chunk.rows.reach():
            if rows is not None:
                placed = self._placed[relation.number_columns, relation.categories]
                encode_rows(numbers, categories, rows, relation.numbers, relation.codes, *placed)
        for place, indices in self._recoded.items():
            categories[:, place] = indices.take(categories[:, place])
        arrays: Arrays = {"numbers": numbers, "categories": categories}
        if self._features.target == "class":
            arrays["label"] = self._classes.take(chunk.label.astype(np.intp))
        elif self._features.target == "number":
            arrays["label"] = chunk.label.astype(np.float32)
        return arrays

    def _place(self, relation: FeatureTable) -> tuple[Ints, Ints, Floats, Floats]:
        """Where its columns go, or -1; and how its numbers are standardised."""
        numbers = _places(relation.number_columns, self._slots, -1)
        means, scales = (np.append(x, 1) for x in (self._encoding.means, self._encoding.scales))
        return (
            numbers,
            _places(relation.categories, self._coded, -1),
            means[numbers],
            1 / scales[numbers],
        )


def _bound(
    wanted: Collection[str], names: Sequence[str], kind: str, others: Sequence[str]
) -> list[int]:
    for name in (name for name in wanted if name not in names):
        remedy = ": give the column the same type in both, and both the same `categorical`"
        raise QueryError(
            f'the query has no {kind} "{name}", which `like` has' + remedy * (name in others)
        )
    return [names.index(name) for name in wanted]


def _places(items: Sequence[Any], among: Sequence[Any], absent: int | None = None) -> Ints:
    places = {item: place for place, item in enumerate(among)}
    return np.array([places.get(item, absent or len(among)) for item in items], np.int64)

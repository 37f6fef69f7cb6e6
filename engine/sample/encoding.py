"""Turn a join's columns into a network's inputs: standardised numbers and indices of levels.

A *level* is one value of a category, and a *code* is a level's index. The `Population` is the whole
join (see `population.py`), and a *chunk* is some rows drawn from it, as row numbers in each
relation.
"""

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

BatchArrays = dict[str, NDArray[Any]]

_LEFT_OUT = -1


@dataclass(frozen=True)
class Encoding:
    """Which columns a network takes, and how each is encoded.

    It holds only plain lists, so `dataclasses.asdict` of it can be saved with a network's weights.
    """

    numbers: list[str]
    means: list[float]
    scales: list[float]
    categories: dict[str, list[str | None]]  # the index after a category's levels is for any other
    classes: list[str]

    @classmethod
    def of(cls, population: Population, id_columns: Collection[str]) -> Self:
        """Return the encoding of all a population's columns, except its label and its ids."""
        features = population.features
        means, scales = population.means_and_scales
        left_out = {*id_columns, *features.row_keys, *population.copies}
        columns = [
            column
            for column in range(1, len(features.numbers))
            if features.numbers[column].column not in left_out
        ]
        categories = {
            feature.column: levels
            for feature, levels in zip(features.categories, population.levels, strict=True)
            if feature.column not in left_out
        }
        return cls(
            [features.numbers[column].name for column in columns],
            means[columns].tolist(),
            scales[columns].tolist(),
            categories,
            population.classes,
        )


class BatchEncoder:
    """Applies an encoding to chunks of a population, whose columns are matched to it by name."""

    def __init__(self, encoding: Encoding, population: Population) -> None:
        self._encoding = encoding
        self._features = features = population.features
        numbers = [feature.name for feature in features.numbers]
        categories = [feature.column for feature in features.categories]
        self._columns = _find_columns(encoding.numbers, numbers, "number", categories)
        self._categories = _find_columns(encoding.categories, categories, "category", numbers)
        # By output column: the encoding's index for each of the population's codes, if they differ.
        self._recodings = {}
        for output, known in enumerate(encoding.categories.values()):
            levels = population.levels[self._categories[output]]
            if levels != known:
                self._recodings[output] = _indices(levels, known, absent=len(known))
        if features.target == "number" and encoding.classes:
            raise QueryError(
                "the label is a number, but has classes in `like`: give both the same `categorical`"
            )
        unseen = set(population.classes) - set(encoding.classes)
        if unseen:
            raise DataError(f"the label has the class {min(unseen)!r}, which `like` does not")
        self._classes = _indices(population.classes, encoding.classes, absent=_LEFT_OUT)
        tables = [factor.rows for sampler in population.samplers for factor in sampler.root.walk()]
        self._layouts = {(t.number_columns, t.categories): self._layout(t) for t in tables}

    def __call__(self, chunk: Chunk) -> BatchArrays:
        """Return a chunk's `numbers` and `categories`, and its `label` if it has one."""
        numbers = np.empty((chunk.rows.size, len(self._columns)), np.float32)
        categories = np.empty((chunk.rows.size, len(self._categories)), np.int64)
        for relation, rows in chunk.rows.reach():
            if (
                rows is not None
            ):  # the chunk's own table has no features, only links to the relations
                layout = self._layouts[relation.number_columns, relation.categories]
                encode_rows(numbers, categories, rows, relation.numbers, relation.codes, *layout)
        for output, indices in self._recodings.items():
            categories[:, output] = indices.take(categories[:, output])
        arrays: BatchArrays = {"numbers": numbers, "categories": categories}
        if self._features.target == "class":
            arrays["label"] = self._classes.take(chunk.label.astype(np.intp))
        elif self._features.target == "number":
            arrays["label"] = chunk.label.astype(np.float32)
        return arrays

    def _layout(self, relation: FeatureTable) -> tuple[Ints, Ints, Floats, Floats]:
        """Return where a relation's numbers and categories go, and its means and 1 / scales."""
        numbers = _indices(relation.number_columns, self._columns, absent=_LEFT_OUT)
        categories = _indices(relation.categories, self._categories, absent=_LEFT_OUT)
        # The appended element is what a column that is left out finds.
        means, scales = np.append(self._encoding.means, 1), np.append(self._encoding.scales, 1)
        return numbers, categories, means[numbers], 1 / scales[numbers]


def _find_columns(
    wanted: Collection[str], names: Sequence[str], kind: str, of_other_kind: Sequence[str]
) -> list[int]:
    """Return the index in `names` of each wanted column, or raise if one is missing."""
    for name in wanted:
        if name not in names:
            message = f'the query has no {kind} "{name}", which `like` has'
            if name in of_other_kind:
                message += (
                    ": give the column the same type in both, and both the same `categorical`"
                )
            raise QueryError(message)
    return [names.index(name) for name in wanted]


def _indices(items: Sequence[Any], among: Sequence[Any], absent: int) -> Ints:
    index_of = {item: index for index, item in enumerate(among)}
    return np.array([index_of.get(item, absent) for item in items], np.int64)

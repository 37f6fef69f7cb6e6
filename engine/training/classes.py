"""What all classifiers share: their options, their classes and the classes' weights."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.options import suggestion
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.estimator import DataT, Estimator, FitT, option
from joinfit.engine.training.thresholds import MAX_CLASSES, MOST_FRACTIONAL_CLASSES
from joinfit.errors import DataError, LimitError, OptionError
from joinfit.planner.features.roles import Feature

if TYPE_CHECKING:
    from joinfit.engine.join.monomials.sums import MonomialSums


@dataclass(frozen=True, kw_only=True)
class Classifier(Estimator[DataT, FitT]):
    """An estimator whose label may be a class, with the options that all of those take."""

    class_weight: str | Mapping[str, float] | None = option("weights", choices=("balanced",))
    positive_class: str | None = option("class")
    threshold: float | None = option("float", above=0, below=1)

    def choose_classes(self, data: "JoinRows | MonomialSums") -> Classes:
        """Return the label's classes, with the positive one and the threshold."""
        label, names = data.features.numbers[0], class_names(data)
        if len(names) > 2 and (self.positive_class is not None or self.threshold is not None):
            raise OptionError(
                "options positive_class and threshold are for two classes, and"
                f' "{label.column}" has {len(names)}'
            )
        if self.positive_class is None:
            positive = _greater_class(label, names)
        else:
            positive = _find_class("positive_class", self.positive_class, label, names)
        return Classes(tuple(names), positive, 0.5 if self.threshold is None else self.threshold)

    def class_weights(
        self, label: Feature, classes: Classes, totals: Floats, context: FitContext
    ) -> Floats:
        """Return how much a row of each class counts in the loss, given the classes' totals."""
        if absent := [repr(classes.names[k]) for k in np.flatnonzero(totals == 0)]:
            context.notice(
                f'the rows that were trained on lack some classes of "{label.column}", so the'
                f" metrics are of a model that never saw them: {', '.join(absent)}"
            )
        weights = np.ones(len(classes))
        if self.class_weight == "balanced":
            share = totals.sum() / np.count_nonzero(totals)
            np.divide(share, totals, out=weights, where=totals > 0)
        elif isinstance(self.class_weight, Mapping):
            for name, weight in self.class_weight.items():
                weights[_find_class("class_weight", name, label, classes.names)] = weight
        return weights


def class_names(data: "JoinRows | MonomialSums") -> list[str]:
    """Return the label's values as text. Sums are grouped by the label, as their last column."""
    return data.classes if isinstance(data, JoinRows) else list(map(str, data.levels[-1]))


def check_classes(data: "JoinRows | MonomialSums", categorical: Collection[str]) -> None:
    """Refuse a label that has too few classes or too many, or that looks like a measurement."""
    label, names = data.features.numbers[0], class_names(data)
    if len(names) < 2:
        has = f"is {names[0]!r} in every labelled row" if names else "has no value in any row"
        raise DataError(f'the label "{label.column}" {has}: a classifier needs two classes')
    if len(names) > MAX_CLASSES:
        raise LimitError(
            f'the label "{label.column}" has {len(names):,} classes, and the limit is'
            f" {MAX_CLASSES:,}: group its values in the query, or fit a regression"
        )
    has_fractions = label.kind == "number" and any("." in name for name in names)
    declared = label.column.lower() in (name.lower() for name in categorical)
    if has_fractions and len(names) > MOST_FRACTIONAL_CLASSES and not declared:
        raise DataError(
            f'the label "{label.column}" has {len(names):,} values, with fractions among them: fit'
            " a regression, or name it in categorical if they are classes"
        )


def class_totals(rows: JoinRows, folds: Collection[int]) -> Floats:
    """Return the total weight of each class's rows in these folds."""

    def add(totals: Floats, chunk: Chunk) -> None:
        totals += np.bincount(chunk.label.astype(np.intp), chunk.weights, len(totals))

    runs = rows.reduce(add, lambda: np.zeros(len(rows.classes)), rows.chunks_in(folds))
    return np.sum(runs, axis=0)  # type: ignore[no-any-return]


def _greater_class(label: Feature, names: Sequence[str]) -> int:
    """Return the position of the greater of two classes, which is the positive one by default.

    Classes other than integers are listed by their text, which puts 10.0 before 2.0.
    """
    with suppress(InvalidOperation):
        if label.kind in ("number", "duration") and len(names) == 2:
            return int(Decimal(names[1]) > Decimal(names[0]))
    return 1


def _find_class(option_name: str, given: str, label: Feature, names: Sequence[str]) -> int:
    """Return the position of the class that an option names, however the value is spelt."""
    if given in names:
        return names.index(given)
    if label.kind == "boolean":
        truth = {"1": "true", "t": "true", "0": "false", "f": "false"}.get(given, given.lower())
        if truth in names:
            return names.index(truth)
    if label.kind == "number":
        with suppress(InvalidOperation, ValueError):
            return [*map(Decimal, names)].index(Decimal(given))
    raise OptionError(
        f'option {option_name}: "{label.column}" has no class {given!r}: {suggestion(given, names)}'
    )

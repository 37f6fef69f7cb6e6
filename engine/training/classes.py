"""What all classifiers share: their options, their classes and the classes' weights."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.options import Option, suggestion
from joinfit.engine.scoring.classes import Classes
from joinfit.errors import DataError, LimitError, OptionError
from joinfit.planner.features.roles import Feature

CLASS_OPTIONS = (
    Option("class_weight", "weights", choices=("balanced",)),
    Option("positive_class", "class"),
    Option("threshold", "float", above=0, below=1),
)

MAX_CLASSES = 1000  # each has a column in the SQL that scores, and PostgreSQL allows 1,664
_MOST_FRACTIONS = 20  # half stars are classes, and prices are a mistake


def choose_classes(job: Job, label: Feature, names: Sequence[str]) -> Classes:
    """The classes of a label with these values, under the job's options."""
    if len(names) < 2:
        has = f"is {names[0]!r} in every labelled row" if names else "has no value in any row"
        raise DataError(f'the label "{label.column}" {has}: a classifier needs two classes')
    if len(names) > MAX_CLASSES:
        raise LimitError(
            f'the label "{label.column}" has {len(names):,} classes, and the limit is'
            f" {MAX_CLASSES:,}: group its values in the query, or fit a regression"
        )
    measured = label.kind == "number" and any("." in name for name in names)
    given = [name.lower() for name in job.options["categorical"]]
    if measured and len(names) > _MOST_FRACTIONS and label.column.lower() not in given:
        raise DataError(
            f'the label "{label.column}" has {len(names):,} values, with fractions among them: fit'
            " a regression, or name it in categorical if they are classes"
        )
    positive, threshold = job.options.get("positive_class"), job.options.get("threshold")
    if len(names) > 2 and (positive is not None or threshold is not None):
        raise OptionError(
            "options positive_class and threshold are for two classes, and"
            f' "{label.column}" has {len(names)}'
        )
    return Classes(
        tuple(names),
        _later(label, names)
        if positive is None
        else _place("positive_class", positive, label, names),
        0.5 if threshold is None else threshold,
    )


def class_totals(blocks: JoinRows, folds: Collection[int]) -> Floats:
    """The weight of each class's rows."""

    def add(totals: Floats, chunk: Chunk) -> None:
        totals += np.bincount(chunk.label.astype(np.intp), chunk.weights, len(totals))

    runs = blocks.reduce(add, lambda: np.zeros(len(blocks.classes)), blocks.of(folds))
    return np.sum(runs, axis=0)  # type: ignore[no-any-return]


def class_weights(job: Job, label: Feature, classes: Classes, totals: Floats) -> Floats:
    """By how much each class's rows count in the loss."""
    given, weights = job.options.get("class_weight"), np.ones(len(classes))
    if absent := [repr(classes.names[k]) for k in np.flatnonzero(totals == 0)]:
        job.notice(
            f'the rows that were trained on lack some classes of "{label.column}", so the metrics'
            f" are of a model that never saw them: {', '.join(absent)}"
        )
    if given == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        np.divide(share, totals, out=weights, where=totals > 0)
    elif given:
        for name, weight in given.items():
            weights[_place("class_weight", name, label, classes.names)] = weight
    return weights


def _later(label: Feature, names: Sequence[str]) -> int:
    """Of two classes. All but integers are listed by their text, which puts 10 before 2."""
    with suppress(InvalidOperation):
        if label.kind in ("number", "duration") and len(names) == 2:
            return int(Decimal(names[1]) > Decimal(names[0]))
    return 1


def _place(option: str, given: str, label: Feature, names: Sequence[str]) -> int:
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
        f'option {option}: "{label.column}" has no class {given!r}: {suggestion(given, names)}'
    )

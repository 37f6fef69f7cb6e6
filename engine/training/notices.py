"""Notices about columns that can add nothing to a model, whatever its type.

A `ColumnSummary` is made from whatever a model was fitted to, and the notices follow from it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from joinfit.engine.arrays import Flags, Floats
from joinfit.engine.join.column_stats import is_constant
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.training import duplicates
from joinfit.engine.training.thresholds import FEWEST_ID_LEVELS
from joinfit.planner.features.roles import Feature, Features

if TYPE_CHECKING:
    from joinfit.engine.design.covariance import CovarianceDesign
    from joinfit.engine.design.polynomial import PolynomialDesign

_PROBED_ROWS = 256  # nearly every column varies within so few, and is read no further
_CONSTANT_NOTICE = re.compile(
    r'column "(.*)" (?:is constant|is NULL in every row|has only one level)', re.DOTALL
)


@dataclass(frozen=True)
class ColumnSummary:
    """The facts from which the notices about columns follow."""

    features: Features
    constant: Flags  # for each of `features.numbers`, of which the first is the label
    all_null: Flags  # likewise
    level_counts: Sequence[int]  # for each category
    rows: float | None  # None leaves out the notice of a category that looks like an id
    duplicates: Mapping[Feature, Feature]  # each copy, with the earlier column that it repeats
    collinear: Sequence[Feature] = ()  # numbers that the solver could not tell from others


def column_notices(summary: ColumnSummary) -> Iterator[str]:
    """Yield a notice for each column that is constant, an id, a duplicate or collinear."""
    features = summary.features
    for column, feature in enumerate(features.numbers):
        is_label = column == 0
        if summary.constant[column] and (not is_label or features.target == "number"):
            subject = "the label" if is_label else "column"
            fault = "is NULL in every row" if summary.all_null[column] else "is constant"
            yield f'{subject} "{feature.name}" {fault}'
    for feature, levels in zip(features.categories, summary.level_counts, strict=True):
        if levels == 1:
            yield f'column "{feature.name}" has only one level'
        elif levels == summary.rows and levels >= FEWEST_ID_LEVELS:
            yield f'column "{feature.name}" is different in every row: should it be in id_columns?'
    for copy, original in summary.duplicates.items():
        yield f'column "{copy.name}" duplicates "{original.name}"'
    paired = {*summary.duplicates, *summary.duplicates.values()}
    if names := [f'"{feature.name}"' for feature in summary.collinear if feature not in paired]:
        listed = ", ".join(names)
        yield f"collinear with other features, so given the weights of least norm: {listed}"


def constant_columns(notices: Sequence[str]) -> set[str]:
    """Return the names of the features that a model's notices say have only one value."""
    return {match[1] for notice in notices if (match := _CONSTANT_NOTICE.fullmatch(notice))}


def summarise_covariance(
    design: "CovarianceDesign", collinear: Sequence[int] = ()
) -> ColumnSummary:
    """Summarise a linear design. `collinear` are unknowns that its solver could not separate."""
    features, stats = design.moments.features, design.stats
    level_counts = [len(levels) for levels in design.levels]
    copies = duplicates.in_covariance(design)
    inseparable = [features.numbers[column] for column in design.columns_of(collinear)]
    return ColumnSummary(
        features,
        stats.constant,
        stats.all_null,
        level_counts,
        design.row_count,
        copies,
        inseparable,
    )


def summarise_polynomial(design: "PolynomialDesign") -> ColumnSummary:
    """Summarise the columns of which a polynomial's terms are made."""
    sums, stats = design.sums, design.stats
    level_counts = [len(levels) for levels in sums.levels]
    row_count, copies = sums.count(sums.counts), duplicates.in_polynomial(design)
    return ColumnSummary(
        sums.features, stats.constant, stats.all_null, level_counts, row_count, copies
    )


def summarise_columns(rows: JoinRows) -> ColumnSummary:
    """Summarise the columns of some rows. A number is constant if its values, NULLs aside, are."""
    features = rows.features
    arrays: list[list[Floats]] = [[] for _ in features.numbers]  # the pieces of each column
    if features.target == "number":
        arrays[0] = [chunk.label for chunk in rows.chunks]
    for relation in (*rows.dimensions, *(chunk.rows for chunk in rows.chunks)):
        for column, values in zip(relation.number_columns, relation.numbers.T, strict=True):
            arrays[column].append(values)
    constant, all_null = np.zeros((2, len(arrays)), np.bool_)
    for column, pieces in enumerate(arrays):
        constant[column], all_null[column] = _is_constant(features.numbers[column], pieces)
    rows.store.release()
    level_counts = [len(levels) for levels in rows.levels[: len(features.categories)]]
    row_count, copies = sum(rows.counts.values()), duplicates.among_rows(rows)
    return ColumnSummary(features, constant, all_null, level_counts, row_count, copies)


def _is_constant(feature: Feature, pieces: Sequence[Floats]) -> tuple[bool, bool]:
    """Return whether a column is constant, and whether it is all NULL.

    Reading stops as soon as the values are seen to vary.
    """
    low = high = np.nan
    probes = (values[:_PROBED_ROWS] for values in pieces)
    for values in chain(probes, pieces):
        low, high = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
        if low < high and not is_constant([feature], low / 2 + high / 2, high / 2 - low / 2)[0]:
            return False, False
    return True, bool(np.isnan(low))

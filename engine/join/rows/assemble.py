"""Turn the factors that the sinks have kept into the `FactorisedJoin` of the query.

A *factor* is one relation of the join with its subtree (see `factor.py`). Each branch of a UNION
ALL has a `RowSink`, which kept that branch's factors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.join.bad_values import refuse_bad_values
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.levels import Levels
from joinfit.engine.join.rows.decoding import class_category
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.sink import RowSink
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.planner.features.roles import Features


@dataclass(frozen=True)
class FactorisedJoin:
    """A query's labelled rows, with each relation stored once."""

    features: Features
    levels: Sequence[Sequence[str | None]]  # of each category, in order
    classes: list[str]  # of a label that is a class, in order
    # For each branch of a union that has labelled rows: its root, in parts of one fold each.
    trees: list[list[Factor]]
    unlabelled: float  # the count of rows whose label is NULL
    plan: str  # as text
    store: ArrayStore  # which holds the roots' arrays


def assemble_factors(
    sinks: Sequence[RowSink], context: ScanContext, store: ArrayStore, plan: str
) -> FactorisedJoin:
    """Refuse bad values, and renumber the levels in place."""
    features = context.features
    trees = [sink.root_parts for sink in sinks if sink.root_parts]
    # The parts of a root share their children, which must be renumbered only once.
    factors = dict.fromkeys(factor for parts in trees for part in parts for factor in part.walk())

    used = [category.none_used() for category in context.levels]
    for factor in factors:
        _check_values(factor, features)
        for category, codes in _code_columns(factor, features):
            used[category][codes.astype(np.intp)] = True
        store.release()
    renumberings = list(map(Levels.renumber, context.levels, used))
    new_codes = [renumbering.new_codes.astype(np.int32) for renumbering in renumberings]
    for factor in factors:
        for category, codes in _code_columns(factor, features):
            codes[:] = new_codes[category].take(codes.astype(np.intp))
        store.release()

    levels = [renumbering.labels for renumbering in renumberings]
    label = class_category(features)
    classes = [] if label is None else [str(name) for name in levels.pop(label)]
    unlabelled = sum(sum(sink.unlabelled_counts) for sink in sinks)
    return FactorisedJoin(features, levels, classes, trees, unlabelled, plan, store)


def _code_columns(factor: Factor, features: Features) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield each of a factor's categories with a view of its codes. A class label is one too."""
    yield from zip(factor.rows.categories, factor.rows.codes.T, strict=True)
    label = class_category(features)
    if label is not None and factor.label is not None:
        yield label, factor.label


def _check_values(factor: Factor, features: Features) -> None:
    not_finite = []
    if factor.label is not None and np.isinf(factor.label).any():
        not_finite.append(0)
    infinite = np.isinf(factor.rows.numbers)
    if infinite.any():
        not_finite.append(factor.rows.number_columns[infinite.any(axis=0).argmax()])
    bad_weights = factor.weights is not None and bool(np.isnan(factor.weights).any())
    refuse_bad_values(features, bad_weights=bad_weights, not_finite_columns=not_finite)

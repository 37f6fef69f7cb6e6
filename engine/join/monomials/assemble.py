"""Turn the total that the sinks have summed into the `MonomialSums` of the query.

A `table` maps each subset of the categories to the sums of monomials that are grouped by that
subset. `table[()]` is grouped by no category, but only by the fold and any group columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.join.bad_values import refuse_bad_values
from joinfit.engine.join.dependencies import (
    Dependency,
    determined_categories,
    mark_determined_levels,
)
from joinfit.engine.join.feature_blocks import missing_position, value_position
from joinfit.engine.join.folds import NO_LABEL
from joinfit.engine.join.levels import NULL_CODE, Levels, Renumbering
from joinfit.engine.join.monomials.basis import code_of
from joinfit.engine.join.monomials.keyed_sums import OUT, KeyedSums, SumsBySubset
from joinfit.engine.join.monomials.sink import MonomialSink
from joinfit.engine.join.monomials.space import MonomialSpace, not_finite_variable
from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.planner.features.roles import Features


def assemble_sums(
    space: MonomialSpace,
    table: SumsBySubset,
    sinks: Sequence[MonomialSink],
    shifts: Mapping[int, float],
    levels: Sequence[Levels],
) -> MonomialSums:
    """Drop the unlabelled rows, refuse bad values, scale the weights, and renumber the levels."""
    features, columns = space.features, range(len(space.features.numbers))
    table, unlabelled = _drop_unlabelled(table, features)
    tallies, mean_weight = np.empty(0), 1.0
    if table:
        _check_values(table[()], features)
        table, tallies, mean_weight = scale_weights(table, features)

    first = sinks[0]  # a sink finds equalities among its features only if there is no other
    renumberings = _renumber_levels(table, space, first.dependencies, levels)
    for sums in table.values():
        for name, codes in sums.keys.items():
            if isinstance(name, int):
                sums.keys[name] = renumberings[name].new_codes.take(codes)
    return MonomialSums(
        features=features,
        degree=space.degree // 2,
        shifts=np.array([shifts.get(column, 0.0) for column in columns]),
        flags=summed_flags(table, features, first.equal_flags),
        levels=[renumbering.labels for renumbering in renumberings],
        table=table,
        determined=_determined_codes(first.dependencies, renumberings),
        fixed=frozenset(c for c in columns if value_position(c) in first.constant_in_groups),
        tallies=tallies,
        mean_weight=mean_weight,
        unlabelled=unlabelled + sum(sink.unlabelled for sink in sinks),
        check=space.check,
    )


def scale_weights(table: SumsBySubset, features: Features) -> tuple[SumsBySubset, Floats, float]:
    """Return the table divided by the mean sample weight, its counts of rows, and that mean."""
    tallies = _count_rows(table[()], features)
    if features.weight is None:
        return table, tallies, 1.0
    mean = float(table[()].values[:, 0].sum() / tallies.sum())
    scaled = {subset: replace(sums, values=sums.values / mean) for subset, sums in table.items()}
    return scaled, tallies, mean


def summed_flags(table: SumsBySubset, features: Features, equal_flags: Mapping[int, int]) -> Ints:
    """Return the variable that is each column's NULL flag, or 0 if the table has none for it."""
    summed = set(table[()].basis.variables) if table else set()
    flags = []
    for column in range(len(features.numbers)):
        flag = equal_flags.get(missing_position(column), missing_position(column))
        flags.append(flag if flag in summed else 0)
    return np.array(flags)


def _drop_unlabelled(table: SumsBySubset, features: Features) -> tuple[SumsBySubset, float]:
    """Return the table without the sums of unlabelled rows, and how many such rows it had."""
    if not table:
        return table, 0.0
    unlabelled = _is_unlabelled(table[()], features)
    if not unlabelled.any():
        return table, 0.0
    count = float(_count_rows(table[()], features)[unlabelled].sum())
    if unlabelled.all():
        return {}, count
    labelled = {
        subset: sums.take(np.flatnonzero(~_is_unlabelled(sums, features)))
        for subset, sums in table.items()
    }
    return labelled, count


def _is_unlabelled(sums: KeyedSums, features: Features) -> Flags:
    if features.target == "class":  # the label is then the first group column
        return np.asarray(sums.keys[len(features.categories)] == NULL_CODE)
    return np.asarray(sums.keys[OUT] == NO_LABEL)


def _count_rows(sums: KeyedSums, features: Features) -> Floats:
    """Return the rows behind each key. With sample weights, that is the weighted sum of 1/w."""
    if features.weight is None:
        return sums.values[:, 0]
    column = len(features.numbers)  # it holds 1/w, or NULL for a bad weight, which weighs 1
    counts = sums.columns(code_of([value_position(column), missing_position(column)]))
    return np.asarray(counts.sum(axis=1).round())


def _check_values(sums: KeyedSums, features: Features) -> None:
    columns = range(len(features.numbers))
    bad_weights = sums.columns(code_of([missing_position(len(columns))]))
    not_finite = sums.columns(code_of(list(map(not_finite_variable, columns))))
    overflowed = []
    if not np.isfinite(sums.values).all():
        # A product of several columns may have overflowed. Name the one with the largest values.
        values = code_of(list(map(value_position, columns)))
        squares = np.nan_to_num(sums.columns(values + values), nan=np.inf)
        overflowed.append(int(squares.max(axis=0).argmax()))
    refuse_bad_values(
        features,
        bad_weights=bool(bad_weights.any()),
        not_finite_columns=np.flatnonzero(not_finite.any(axis=0)),
        overflowed_columns=overflowed,
    )


def _renumber_levels(
    table: SumsBySubset,
    space: MonomialSpace,
    dependencies: Sequence[Dependency],
    levels: Sequence[Levels],
) -> list[Renumbering]:
    used = [category.none_used() for category in levels]
    if table:
        for category in set(range(len(levels))) - determined_categories(dependencies):
            subset = () if category in space.groups else (category,)
            used[category][table[subset].keys[category]] = True
        mark_determined_levels(used, dependencies)
    return list(map(Levels.renumber, levels, used))


def _determined_codes(
    dependencies: Sequence[Dependency], renumberings: Sequence[Renumbering]
) -> dict[int, tuple[int, Ints]]:
    """Map each determined category to the head of its chain, and to its codes by the head's.

    If store → city → country, the country maps to (store, the country's code for each store).
    """
    determined: dict[int, tuple[int, Ints]] = {}
    for dependency in reversed(dependencies):
        source, target = renumberings[dependency.determinant], renumberings[dependency.determined]
        image = np.zeros(len(source.new_codes), np.int64)
        image[dependency.determinant_codes] = dependency.determined_codes
        head, codes = dependency.determinant, target.new_codes[image[source.old_codes]]
        if head in determined:
            head, earlier = determined[head]
            codes = codes.take(earlier)
        determined[dependency.determined] = head, codes
    return determined

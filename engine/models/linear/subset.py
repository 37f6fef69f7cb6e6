"""The moments of some of the features, from those of all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.options import suggestion
from joinfit.errors import OptionError
from joinfit.planner.features.roles import Features


def columns_of(features: Features, given: Sequence[str] | None) -> set[str] | None:
    """The columns that the option `features` names. None is all of them."""
    if given is None:
        return None
    known = {feature.column for feature in (*features.numbers[1:], *features.categories)}
    columns = {name if name in known else name.lower() for name in given}
    if unknown := sorted(columns - known):
        raise OptionError(
            f"option features: there is no feature {unknown[0]!r}: {suggestion(unknown[0], known)}"
        )
    return columns


def of_columns(moments: Moments, columns: set[str] | None) -> Moments:
    if columns is None:
        return moments
    features = moments.features
    slots = [s for s, f in enumerate(features.numbers) if s == 0 or f.column in columns]
    chosen = [c for c, f in enumerate(features.categories) if f.column in columns]
    positions = [CONSTANT, *(p(s) for s in slots for p in (value_position, missing_position))]
    numbers = np.eye(value_position(len(features.numbers)))[positions]

    # A level whose determinant goes has no sums of its own, so they are written out.
    sizes = np.diff(moments.offsets)
    stays = np.isin(np.arange(len(sizes)), chosen).repeat(sizes)
    rows = moments.expansion[np.flatnonzero(stays)]
    orphans = (rows @ ~stays > 0).astype(float)
    own = csr_array(eye_array(len(stays), format="csr"))[np.flatnonzero(stays)]
    levels = csr_array(diags_array(orphans) @ rows + diags_array(1 - orphans) @ own)
    return replace(
        moments,
        features=replace(
            features,
            numbers=tuple(features.numbers[s] for s in slots),
            categories=tuple(features.categories[c] for c in chosen),
        ),
        shifts=moments.shifts[slots],
        levels=[moments.levels[c] for c in chosen],
        folds={p: s.with_numbers(numbers).with_levels(levels) for p, s in moments.folds.items()},
        expansion=csr_array(rows @ own.T + diags_array(orphans)),
    )

"""The moments of some features, taken from those of all, for the option `features`.

The moments are the sums of the products of pairs of features (see `join/covariance/moments.py`). A
subset's moments are some rows and columns of those, so the query need not be read again.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.options import suggestion
from joinfit.errors import OptionError
from joinfit.planner.features.roles import Features


def feature_columns(features: Features, given: Sequence[str]) -> set[str]:
    """Return the query's columns that these names mean, or refuse one that is not a feature."""
    known = {feature.column for feature in (*features.numbers[1:], *features.categories)}
    columns = {name if name in known else name.lower() for name in given}
    if unknown := sorted(columns - known):
        raise OptionError(
            f"option features: there is no feature {unknown[0]!r}: {suggestion(unknown[0], known)}"
        )
    return columns


def select_features(moments: Moments, names: set[str]) -> Moments:
    """Return the moments of the label and of the features that come from the named columns."""
    features = moments.features
    numbers = [0, *(i for i, f in enumerate(features.numbers) if i > 0 and f.column in names)]
    categories = [i for i, feature in enumerate(features.categories) if feature.column in names]
    positions = [CONSTANT]
    for column in numbers:
        positions += [value_position(column), missing_position(column)]
    number_change = np.eye(value_position(len(features.numbers)))[positions]

    # A level that another category determines has no sums of its own. If that category is
    # dropped, the level is an orphan, and its sums must be written out.
    sizes = np.diff(moments.offsets)
    is_kept = np.isin(np.arange(len(sizes)), categories).repeat(sizes)
    expansion = moments.expansion[np.flatnonzero(is_kept)]  # (kept levels, all levels)
    is_orphan = (expansion @ ~is_kept > 0).astype(float)
    selection = csr_array(eye_array(len(is_kept), format="csr"))[np.flatnonzero(is_kept)]
    level_change = csr_array(
        diags_array(is_orphan) @ expansion + diags_array(1 - is_orphan) @ selection
    )
    return replace(
        moments,
        features=replace(
            features,
            numbers=tuple(features.numbers[column] for column in numbers),
            categories=tuple(features.categories[category] for category in categories),
        ),
        shifts=moments.shifts[numbers],
        levels=[moments.levels[category] for category in categories],
        folds={
            fold: sigma.with_numbers(number_change).with_levels(level_change)
            for fold, sigma in moments.folds.items()
        },
        expansion=csr_array(expansion @ selection.T + diags_array(is_orphan)),
    )

"""Refuse the values that no model can be fitted to.

A bad value is an error only if it is in a labelled row of the join, and not in a row that the join
drops. So a value cannot be refused as it is decoded. Each way of reading a join carries bad values
along in its own representation, and reports here those that have survived the join.
"""

from collections.abc import Iterable

from joinfit.errors import DataError
from joinfit.planner.features.roles import Features, bad_weight, not_finite


def refuse_bad_values(
    features: Features,
    *,
    bad_weights: bool = False,
    not_finite_columns: Iterable[int] = (),
    overflowed_columns: Iterable[int] = (),
) -> None:
    """Raise a DataError that names the first faulty column, if there is one.

    `bad_weights` says that a sample weight was NULL or out of range. `not_finite_columns` held NaN
    or infinity. `overflowed_columns` held finite values whose sums of powers are not finite.
    """
    if bad_weights and features.weight is not None:
        raise bad_weight(features.weight)
    for column in not_finite_columns:
        raise not_finite(features.numbers[column])
    for column in overflowed_columns:
        raise DataError(
            f'the values of column "{features.numbers[column].column}" are too large for their'
            " powers to be summed: divide them by a constant"
        )

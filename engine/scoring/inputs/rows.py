"""Build the flat table of features that is scored, from a query's rows or a data frame's."""

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable


def flat(numbers: Floats, codes: Codes) -> FeatureTable:
    """Return rows as one table that joins to no other. Both arrays have shape (features, rows)."""
    # The numbers are counted from 1, because column 0 is the label's.
    indices, categories = tuple(range(1, len(numbers) + 1)), tuple(range(len(codes)))
    return FeatureTable(numbers.shape[1], indices, numbers.T.copy(), categories, codes.T.copy())

"""What the readers of queries and of data frames both make: a flat table of features."""

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable


def flat(numbers: Floats, codes: Codes) -> FeatureTable:
    """Return rows as one table with no links, from arrays of shape (features, rows)."""
    indices, categories = tuple(range(1, len(numbers) + 1)), tuple(range(len(codes)))
    return FeatureTable(numbers.shape[1], indices, numbers.T.copy(), categories, codes.T.copy())

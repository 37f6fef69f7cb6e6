"""Warn of features that are NULL in every scored row, as a broken feed or join leaves them."""

from collections.abc import Collection

from joinfit.engine.progress import LoggedProgress
from joinfit.planner.features.roles import Features


def input_columns(features: Features) -> list[str]:
    """Return the names of the columns that scoring reads, each once."""
    inputs = (*features.numbers[1:], *features.categories)
    return list(dict.fromkeys(feature.column for feature in inputs))


def warn_of_nulls(features: Features, present: Collection[str], rows: int) -> None:
    """Log a notice that names the input columns not in `present`, those that had some value."""
    empty = [f'"{name}"' for name in input_columns(features) if name not in present]
    # A single row may well lack some values, so it is remarked on only if it has none at all.
    if not empty or rows == 0 or (rows == 1 and present):
        return
    subject = f"columns {', '.join(empty)} are" if len(empty) > 1 else f"column {empty[0]} is"
    LoggedProgress().notice(f"{subject} NULL in every scored row")

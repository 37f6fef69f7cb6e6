"""Warn of features that are NULL in every scored row, as a broken feed or join leaves them."""

from collections.abc import Collection

from joinfit.engine.progress import LoggedProgress
from joinfit.planner.features.roles import Features


def input_columns(features: Features) -> list[str]:
    return list(dict.fromkeys(f.column for f in (*features.numbers[1:], *features.categories)))


def warn_of_nulls(features: Features, present: Collection[str], rows: int) -> None:
    """`present` has the columns that had a value. One row may well lack some, but not all."""
    empty = [f'"{name}"' for name in input_columns(features) if name not in present]
    if empty and rows > bool(present):
        subject = f"columns {', '.join(empty)} are" if empty[1:] else f"column {empty[0]} is"
        LoggedProgress().notice(f"{subject} NULL in every scored row")

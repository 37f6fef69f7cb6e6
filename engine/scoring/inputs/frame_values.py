"""Check a data frame's Python values against the SQL type that a feature was trained on."""

import datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from joinfit.errors import DataError
from joinfit.planner.features.roles import Feature

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_PYTHON_TYPES: dict[str, Any] = {  # by kind of feature; the first that fits is a value's kind
    "boolean": bool | np.bool_,
    "number": float | int | Real | Decimal,
    "instant": datetime.date,
    "duration": datetime.timedelta | datetime.time,
    "array": list | tuple | np.ndarray,
    "text": object,
}


def checked(feature: Feature, value: Any, like_number: str = "boolean") -> Any:
    """Return the value, if it is of the feature's kind.

    As in a query, numbers and the kind `like_number` may stand for each other.
    """
    kind = next(kind for kind, types in _PYTHON_TYPES.items() if isinstance(value, types))
    if kind != feature.kind and {kind, feature.kind} != {like_number, "number"}:
        raise wrong_type(feature, type(value))
    if kind in ("instant", "duration"):
        check_zone(feature, getattr(value, "tzinfo", None) is not None)
    return value


def wrong_type(feature: Feature, given: type) -> DataError:
    """Return the error for a column whose Python type cannot stand for the trained one."""
    return DataError(
        f'column "{feature.column}" holds {given.__name__} values, but the model was trained on'
        f" {feature.type_name or feature.kind}: convert it"
    )


def check_zone(feature: Feature, has_zone: bool) -> None:
    """Refuse times with a zone in place of times without one, and the reverse."""
    if feature.type_name and has_zone != feature.type_name.endswith("tz"):
        has, remedy = ("a", "drop") if has_zone else ("no", "add")
        raise DataError(
            f'column "{feature.column}" holds times with {has} time zone, but the model was trained'
            f" on {feature.type_name}: {remedy} the zone"
        )


def time_as_seconds(value: Any) -> Any:
    """Return a date, time or duration as exact epoch seconds, and any other value as it is.

    A time with no zone counts as UTC, as it does in PostgreSQL.
    """
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    elif isinstance(value, datetime.date) and not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    if isinstance(value, datetime.datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)) - _EPOCH
    if isinstance(value, datetime.timedelta):
        return Decimal(value // datetime.timedelta(microseconds=1)).scaleb(-6)
    return value

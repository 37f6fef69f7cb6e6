"""Match a data frame's values with a category's levels, which are PostgreSQL's text for its values.

Python writes numbers and times its own way, so those are matched by value. A value is refused, and
not taken for an unseen level, wherever it could be a known level that was written differently.
"""

import datetime
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_interface
from numbers import Real
from typing import Any
from uuid import UUID

import narwhals as nw
import numpy as np

from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.scoring.inputs.compatibility import family, level_families
from joinfit.engine.scoring.inputs.frame_values import checked, time_as_seconds, wrong_type
from joinfit.engine.scoring.predictor import Level
from joinfit.errors import DataError
from joinfit.planner.features.roles import Feature
from joinfit.planner.features.values import FLOATS, NUMBERS
from joinfit.sql.intervals import YEAR_EXCESS

_Parsers = tuple[Callable[[str], Any], ...]

_VALUE_PARSERS: _Parsers = (Decimal, datetime.datetime.fromisoformat, datetime.time.fromisoformat)
_PARSERS_BY_TYPE: dict[str, _Parsers] = {"inet": (ip_interface,), "uuid": (str.lower,)}
_MATCHABLE_TYPES = (
    *(str, bytes, Real, Decimal, np.bool_, UUID, datetime.date, datetime.time, datetime.timedelta),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network),
)
_EXACT_INTEGER_LIMIT = 2**53  # of a float


class LevelMatcher:
    """Finds the position of each of a column's values among a feature's levels."""

    def __init__(self, feature: Feature, levels: Sequence[Level]) -> None:
        self._feature, self._levels = feature, levels
        if feature.kind in ("number", "instant", "duration"):
            self._parsers = _VALUE_PARSERS
        else:
            self._parsers = _PARSERS_BY_TYPE.get(feature.type_name, ())
        self._positions = {
            None if level is None else self._key(level): position
            for position, level in enumerate(levels)
        }
        self._find_cached = lru_cache(None, typed=True)(self._find)

    def positions(self, series: nw.Series[Any]) -> Codes:
        """Return each value's position among the levels, or -1 if it is unseen."""
        positions = np.full(len(series), self._positions.get(None, -1), np.int32)
        present = series.drop_nulls()
        # The digits of a float32 are not those of the float64 that to_list would make of it.
        values = present.to_numpy() if series.dtype == nw.Float32 else present.to_list()
        for given in set(map(type, values)):
            if not issubclass(given, _MATCHABLE_TYPES):
                raise DataError(
                    f'column "{self._feature.column}" holds {given.__name__} values, which only'
                    " PostgreSQL can name as levels: give a query, or select it as text"
                )
            if not self._accepts(given):
                raise wrong_type(self._feature, given)
        positions[~series.is_null().to_numpy()] = list(map(self._find_cached, values))
        return positions

    @cached_property
    def _families(self) -> set[str]:
        return set(level_families(self._feature, self._levels))

    def _accepts(self, given: type) -> bool:
        """Return whether values of this Python type can be told to be one level or another."""
        trained = self._feature.type_name
        if not trained or issubclass(given, str | bool | np.bool_):
            return True
        if issubclass(given, np.float32):
            return "float4" in self._families
        if issubclass(given, Decimal):
            return "decimal" in self._families
        if issubclass(given, Real):
            return trained in NUMBERS or "decimal" in self._families
        if issubclass(given, UUID):
            return "uuid" in self._families
        return family(trained) not in ("text", "bpchar")

    def _key(self, text: str) -> object:
        """Return what is compared: the value that the text stands for, or else the text."""
        for parse in self._parsers:
            with suppress(ArithmeticError, ValueError):
                return time_as_seconds(parse(text))
        return text

    def _find(self, value: Any) -> int:
        value = checked(self._feature, value, like_number="text")
        if self._feature.kind == "boolean":
            return self._positions.get(str(value).lower(), -1)
        value = self._as_trained(value)
        text = str(time_as_seconds(value))
        if self._feature.type_name == "bpchar":
            text = text.rstrip(" ")
        position = self._positions.get(self._key(text), -1)
        if position < 0:
            self._check_unseen(value)
        return position

    def _as_trained(self, value: Any) -> Any:
        """Undo what a driver or a data frame library does to a value of the trained type."""
        feature = self._feature
        if isinstance(value, bytes):
            return f"\\x{value.hex()}"
        if isinstance(value, float) and value.is_integer():
            if abs(value) >= _EXACT_INTEGER_LIMIT and feature.type_name not in FLOATS:
                raise DataError(
                    f'column "{feature.column}" holds floats, which have lost the last digits'
                    " of its levels: read it as integers, such as pandas's Int64"
                )
            value = int(value)  # pandas makes floats of integers that have a NULL among them
        if feature.type_name == "float4" and isinstance(value, Real | Decimal):
            with np.errstate(over="ignore"):
                return np.float32(value)
        if feature.kind == "text" and isinstance(value, float | np.float32 | Decimal):
            digits = format(Decimal(str(value)), "f")
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        return value

    def _check_unseen(self, value: Any) -> None:
        """Refuse a value that may be a known level, which another session or driver has written."""
        if self._feature.type_name in NUMBERS and isinstance(self._key(str(value)), str):
            raise wrong_type(self._feature, type(value))  # such as money's '$7.00'
        doubt = None
        if self._feature.settings:
            doubt = f"written under another {next(iter(self._feature.settings))}"
        elif isinstance(value, datetime.timedelta):
            years = int(value / datetime.timedelta(days=365))
            if time_as_seconds(value + years * YEAR_EXCESS) in self._positions:
                doubt = "whose years were read as 365 days, and not as 365.25"
        if doubt:
            raise DataError(
                f'column "{self._feature.column}" holds {value}, which may be a known level'
                f" {doubt}: give a query"
            )

"""A data frame's columns as a model's features, read as PostgreSQL's would be."""

import datetime
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_interface
from numbers import Real
from typing import Any
from uuid import UUID

import narwhals as nw
import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable
from joinfit.engine.scoring.inputs.compatibility import family, level_families
from joinfit.engine.scoring.inputs.nulls import input_columns, warn_of_nulls
from joinfit.engine.scoring.inputs.rows import flat
from joinfit.engine.scoring.predictor import Predictor
from joinfit.errors import DataError
from joinfit.planner.features.arrays import bad_shape
from joinfit.planner.features.roles import Feature, not_finite
from joinfit.planner.features.values import FLOATS, NUMBERS
from joinfit.sql.intervals import YEAR_EXCESS

_BLOCK_VALUES = 1 << 21
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_READERS: tuple[Any, ...] = Decimal, datetime.datetime.fromisoformat, datetime.time.fromisoformat
_TEXT_READERS: dict[str, tuple[Any, ...]] = {"inet": (ip_interface,), "uuid": (str.lower,)}
_NAMED = (  # the values whose levels' names are known here
    *(str, bytes, Real, Decimal, np.bool_, UUID, datetime.date, datetime.time, datetime.timedelta),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network),
)
_KINDS: dict[str, Any] = {  # the first that fits
    "boolean": bool | np.bool_,
    "number": float | int | Real | Decimal,
    "instant": datetime.date,
    "duration": datetime.timedelta | datetime.time,
    "array": list | tuple | np.ndarray,
    "text": object,
}


def as_frame(rows: object) -> nw.DataFrame[Any] | None:
    """None if it is not a data frame."""
    try:
        frame = nw.from_native(rows, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"the data frame has two columns of one name: {error}") from None
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return frame if isinstance(frame, nw.DataFrame) else None


def relations(predictor: Predictor, frame: nw.DataFrame[Any]) -> Iterator[FeatureTable]:
    """Its rows in order, a block at a time."""
    features, categories = predictor.features.numbers[1:], predictor.features.categories
    for feature in (*features, *categories):
        if feature.column not in frame.columns:
            raise DataError(
                f'the data frame has no column "{feature.column}", which the model needs'
            )
    columns = input_columns(predictor.features)
    present = [name for name in columns if frame.get_column(name).null_count() < len(frame)]
    warn_of_nulls(predictor.features, present, len(frame))
    coders = [Coder(predictor, category) for category in range(len(categories))]
    step = _BLOCK_VALUES // (len(features) + len(categories) + 1)
    for start in range(0, len(frame), step):
        block = frame[start : start + step]
        values = np.empty((len(features), len(block)))
        for slot, feature in enumerate(features):
            if feature.element <= 1:  # an array's first element brings the others
                own = numbers(feature, block.get_column(feature.column))
                values[slot : slot + len(own)] = own
        codes = np.empty((len(categories), len(block)), np.int32)
        for category, (feature, coder) in enumerate(zip(categories, coders, strict=True)):
            codes[category] = coder.codes(block.get_column(feature.column))
        yield flat(values, codes)


def numbers(feature: Feature, series: nw.Series[Any]) -> Floats:
    """A row for each element. pandas has no NULL but NaN, so there a NaN is one."""
    present, dtype = ~series.is_null().to_numpy(), series.dtype
    series = series if present.all() else series.drop_nulls()
    found: Any
    if feature.kind == "array":
        arrays = [_checked(feature, value) for value in series.to_list()]
        for array in arrays:
            if np.ndim(array) != 1 or len(array) != feature.length:
                raise bad_shape(feature, "length" if np.ndim(array) == 1 else "dimensions")
        found = np.array(arrays, float).reshape(-1, feature.length).T
    elif feature.kind == "number" and (dtype.is_integer() or dtype.is_float()):
        found = series.to_numpy().astype(float, copy=False)
    elif feature.kind == "instant" and dtype in (nw.Datetime, nw.Date):
        if len(series):
            _check_zone(feature, getattr(dtype, "time_zone", None) is not None)
        found = series.dt.timestamp("us").to_numpy().astype(float) / 1e6
    else:
        found = np.array([float(_quantity(_checked(feature, v))) for v in series.to_list()])
    if feature.type_name in ("float4", "_float4"):
        # Drivers read a real by its shortest digits, which as a float8 are another number.
        found = np.where(abs(found) < 1e38, found.clip(-1e38, 1e38).astype(np.float32), found)
    if (np.isinf(found) if feature.element else ~np.isfinite(found)).any():
        raise not_finite(feature)
    values = np.full((feature.length or 1, len(present)), np.nan)
    values[:, slice(None) if present.all() else present] = found
    return values


class Coder:
    """Numbers and times are matched with levels by value, since Python writes them its own way."""

    def __init__(self, predictor: Predictor, category: int) -> None:
        self._feature = feature = predictor.features.categories[category]
        self._null = predictor.level_positions(category, [None])[0]
        by_value = feature.kind in ("number", "instant", "duration")
        self._readers = _READERS if by_value else _TEXT_READERS.get(feature.type_name, ())
        self._levels = predictor.levels[category]
        levels = enumerate(self._levels)
        self._places = {self._key(level): place for place, level in levels if level is not None}
        self._place = lru_cache(None, typed=True)(self._find)

    def codes(self, series: nw.Series[Any]) -> Codes:
        codes = np.full(len(series), self._null, np.int32)
        present = series.drop_nulls()
        # The digits of a float32 are not those of the float64 that to_list would make of it.
        values = present.to_numpy() if series.dtype == nw.Float32 else present.to_list()
        for kind in set(map(type, values)):
            if not issubclass(kind, _NAMED):
                raise DataError(
                    f'column "{self._feature.column}" holds {kind.__name__} values, which only'
                    " PostgreSQL can name as levels: give a query, or select it as text"
                )
            if not self._accepts(kind):
                raise _wrong_values(self._feature, kind)
        codes[~series.is_null().to_numpy()] = list(map(self._place, values))
        return codes

    @cached_property
    def _families(self) -> set[str]:
        return set(level_families(self._feature, self._levels))

    def _accepts(self, kind: type) -> bool:
        """Return whether values of this Python type can be told to be one level or another."""
        trained = self._feature.type_name
        if not trained or issubclass(kind, str | bool | np.bool_):
            return True
        if issubclass(kind, np.float32):
            return "float4" in self._families
        if issubclass(kind, Decimal):
            return "decimal" in self._families
        if issubclass(kind, Real):
            return trained in NUMBERS or "decimal" in self._families
        if issubclass(kind, UUID):
            return "uuid" in self._families
        return family(trained) not in ("text", "bpchar")

    def _key(self, level: str) -> object:
        for read in self._readers:
            with suppress(ArithmeticError, ValueError):
                return _quantity(read(level))
        return level

    def _find(self, value: Any) -> int:
        value = _checked(self._feature, value, "text")
        if self._feature.kind == "boolean":
            return self._places.get(str(value).lower(), -1)
        if isinstance(value, bytes):
            value = f"\\x{value.hex()}"
        if isinstance(value, float) and value.is_integer():
            if abs(value) >= 2**53 and self._feature.type_name not in FLOATS:
                raise DataError(
                    f'column "{self._feature.column}" holds floats, which have lost the last digits'
                    " of its levels: read it as integers, such as pandas's Int64"
                )
            value = int(value)  # pandas makes floats of integers that have a NULL among them
        if self._feature.type_name == "float4" and isinstance(value, Real | Decimal):
            with np.errstate(over="ignore"):
                value = np.float32(value)
        elif self._feature.kind == "text" and isinstance(value, float | np.float32 | Decimal):
            digits = format(Decimal(str(value)), "f")
            value = digits.rstrip("0").rstrip(".") if "." in digits else digits
        text = str(_quantity(value)).rstrip(" " * (self._feature.type_name == "bpchar"))
        place = self._places.get(self._key(text), -1)
        if place < 0:
            self._check_unseen(value)
        return place

    def _check_unseen(self, value: Any) -> None:
        """Refuse a value that may be a known level, which another session or driver has written."""
        if self._feature.type_name in NUMBERS and isinstance(self._key(str(value)), str):
            raise _wrong_values(self._feature, type(value))  # such as money's '$7.00'
        doubt = None
        if self._feature.settings:
            doubt = f"written under another {next(iter(self._feature.settings))}"
        elif isinstance(value, datetime.timedelta):
            years = int(value / datetime.timedelta(days=365))
            if _quantity(value + years * YEAR_EXCESS) in self._places:
                doubt = "whose years were read as 365 days, and not as 365.25"
        if doubt:
            raise DataError(
                f'column "{self._feature.column}" holds {value}, which may be a known level'
                f" {doubt}: give a query"
            )


def _checked(feature: Feature, value: Any, also: str = "boolean") -> Any:
    """As in a query, a number may stand for `also`, and `also` for a number."""
    kind = next(kind for kind, types in _KINDS.items() if isinstance(value, types))
    if kind != feature.kind and {kind, feature.kind} != {also, "number"}:
        raise _wrong_values(feature, type(value))
    if kind in ("instant", "duration"):
        _check_zone(feature, getattr(value, "tzinfo", None) is not None)
    return value


def _wrong_values(feature: Feature, kind: type) -> DataError:
    return DataError(
        f'column "{feature.column}" holds {kind.__name__} values, but the model was trained on'
        f" {feature.type_name or feature.kind}: convert it"
    )


def _check_zone(feature: Feature, zoned: bool) -> None:
    """Times with a zone and times without one cannot stand for each other."""
    if feature.type_name and zoned != feature.type_name.endswith("tz"):
        has, remedy = ("a", "drop") if zoned else ("no", "add")
        raise DataError(
            f'column "{feature.column}" holds times with {has} time zone, but the model was trained'
            f" on {feature.type_name}: {remedy} the zone"
        )


def _quantity(value: Any) -> Any:
    """A time as its exact epoch seconds. One with no zone counts as UTC, as in PostgreSQL."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    elif isinstance(value, datetime.date) and not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    if isinstance(value, datetime.datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)) - _EPOCH
    if isinstance(value, datetime.timedelta):
        return Decimal(value // datetime.timedelta(microseconds=1)).scaleb(-6)
    return value

"""Read a data frame's columns as a model's features, so that it scores as the same query would.

Narwhals gives one interface to the frames of pandas, Polars, PyArrow and others.
"""

from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import FeatureTable
from joinfit.engine.scoring.inputs.frame_levels import LevelMatcher
from joinfit.engine.scoring.inputs.frame_values import check_zone, checked, time_as_seconds
from joinfit.engine.scoring.inputs.nulls import input_columns, warn_of_nulls
from joinfit.engine.scoring.inputs.rows import flat
from joinfit.engine.scoring.predictor import Predictor
from joinfit.errors import DataError
from joinfit.planner.features.arrays import bad_shape
from joinfit.planner.features.roles import Feature, not_finite

_BLOCK_VALUES = 1 << 21
_MAX_FLOAT4 = 1e38


def as_frame(rows: object) -> nw.DataFrame[Any] | None:
    """Return the rows as a frame, collected if it is lazy, or None if they are not a data frame."""
    try:
        frame = nw.from_native(rows, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"the data frame has two columns of one name: {error}") from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def feature_tables(predictor: Predictor, frame: nw.DataFrame[Any]) -> Iterator[FeatureTable]:
    """Yield the frame's rows in order, a block at a time, coded by the predictor's levels."""
    numbers, categories = predictor.features.numbers[1:], predictor.features.categories
    columns = input_columns(predictor.features)
    for name in columns:
        if name not in frame.columns:
            raise DataError(f'the data frame has no column "{name}", which the model needs')
    present = [name for name in columns if frame.get_column(name).null_count() < len(frame)]
    warn_of_nulls(predictor.features, present, len(frame))

    matchers = list(map(LevelMatcher, categories, predictor.levels))
    block_rows = _BLOCK_VALUES // (len(numbers) + len(categories) + 1)
    for start in range(0, len(frame), block_rows):
        block = frame[start : start + block_rows]
        values = np.empty((len(numbers), len(block)))
        for index, feature in enumerate(numbers):
            if feature.element <= 1:  # an array's first element brings the others
                elements = read_numbers(feature, block.get_column(feature.column))
                values[index : index + len(elements)] = elements
        codes = np.empty((len(categories), len(block)), np.int32)
        for category, (feature, matcher) in enumerate(zip(categories, matchers, strict=True)):
            codes[category] = matcher.positions(block.get_column(feature.column))
        yield flat(values, codes)


def read_numbers(feature: Feature, series: nw.Series[Any]) -> Floats:
    """Return a column as floats of shape (elements, rows), with NaN for NULL.

    A column that is not an array has one element. pandas has no NULL but NaN, so there a NaN is
    read as NULL. Elsewhere it is refused, as infinity is.
    """
    is_present = ~series.is_null().to_numpy()
    has_nulls = not is_present.all()
    found = _as_floats(feature, series.drop_nulls() if has_nulls else series)
    if feature.type_name in ("float4", "_float4"):
        # Drivers read a real by its shortest digits, which as a float8 are another number.
        rounded = found.clip(-_MAX_FLOAT4, _MAX_FLOAT4).astype(np.float32)
        found = np.where(abs(found) < _MAX_FLOAT4, rounded, found)
    # Inside an array, NaN is a NULL element.
    if (np.isinf(found) if feature.element else ~np.isfinite(found)).any():
        raise not_finite(feature)
    values = np.full((feature.length or 1, len(is_present)), np.nan)
    values[:, is_present if has_nulls else slice(None)] = found
    return values


def _as_floats(feature: Feature, series: nw.Series[Any]) -> Floats:
    """Convert a column with no NULLs, all at once where its type allows."""
    dtype = series.dtype
    if feature.kind == "array":
        arrays = [checked(feature, value) for value in series.to_list()]
        for array in arrays:
            if np.ndim(array) != 1 or len(array) != feature.length:
                raise bad_shape(feature, "length" if np.ndim(array) == 1 else "dimensions")
        return np.array(arrays, float).reshape(-1, feature.length).T
    if feature.kind == "number" and (dtype.is_integer() or dtype.is_float()):
        return np.asarray(series.to_numpy(), float)
    if feature.kind == "instant" and dtype in (nw.Datetime, nw.Date):
        if len(series):
            check_zone(feature, getattr(dtype, "time_zone", None) is not None)
        microseconds: Floats = series.dt.timestamp("us").to_numpy().astype(float)
        return microseconds / 1e6
    return np.array([float(time_as_seconds(checked(feature, v))) for v in series.to_list()])

"""Turn results into data frames. Neither pandas nor Polars is needed until one is asked for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from importlib import import_module
from itertools import starmap
from types import ModuleType
from typing import Any, TypeVar

from numpy.typing import NDArray

from joinfit.errors import DataError, MissingDependency, OptionError

RowT = TypeVar("RowT", bound=Sequence[Any])

_LIBRARIES = ("pandas", "polars")


class Rows(list[RowT]):
    """A list of rows that knows its columns' names, and converts to a data frame."""

    def __init__(self, rows: Iterable[RowT] = (), columns: Iterable[str] = ()) -> None:
        super().__init__(rows)
        self.columns = list(columns)

    def to_pandas(self) -> Any:
        """Return the rows as a pandas DataFrame."""
        pandas = _library("pandas")
        result = pandas.DataFrame(list(map(tuple, self)), columns=self.columns)
        for position, (_, column) in enumerate(result.items()):
            # With a NULL among them, integers become floats, and long ones would lose digits.
            if column.dtype.kind == "f" and (column.abs() >= 2**53).any():
                values = [row[position] for row in self]
                if all(value is None or isinstance(value, int) for value in values):
                    result.isetitem(position, pandas.array(values, "Int64"))
        return result

    def to_polars(self) -> Any:
        """Return the rows as a Polars DataFrame."""
        polars = _library("polars")
        if repeated := [name for name, times in Counter(self.columns).items() if times > 1]:
            raise DataError(f"Polars allows one column named {repeated[0]!r}: rename one with AS")

        def column(position: int, name: str) -> Any:
            values = [(row[position],) for row in self]
            # Polars's decimals have no NaN.
            if any(isinstance(value, Decimal) and not value.is_finite() for (value,) in values):
                values = [(value if value is None else float(value),) for (value,) in values]
            try:
                single = polars.DataFrame(values, [name], orient="row", infer_schema_length=None)
                return single[name]
            except (polars.exceptions.PolarsError, TypeError, OverflowError):
                # JSON documents need not have a type in common.
                return polars.Series(name, [value for (value,) in values], polars.Object)

        return polars.DataFrame(list(starmap(column, enumerate(self.columns))))


def embeddings_frame(
    ids: NDArray[Any], vectors: NDArray[Any], sides: Sequence[str] | None, library: str
) -> Any:
    """Make a frame with the columns `vertex`, `side` if there are sides, and `v1`, `v2`, ..."""
    columns: dict[str, Any] = {"vertex": ids.tolist()}
    if sides:
        columns["side"] = sides
    return frame(columns | {f"v{i}": column for i, column in enumerate(vectors.T, 1)}, library)


def frame(columns: Mapping[str, Any], library: str) -> Any:
    """Make a data frame of `library`, which is "pandas" or "polars", from named columns."""
    module = _library(library)
    if library == "polars":
        # The two sides of a graph may have ids of two types, which strict Polars would refuse.
        return module.DataFrame(columns, strict=False)
    return module.DataFrame(columns)


def _library(name: str) -> ModuleType:
    if name not in _LIBRARIES:
        raise OptionError(f"library must be one of {', '.join(_LIBRARIES)}, not {name!r}")
    try:
        return import_module(name)
    except ImportError:
        raise MissingDependency(f"this data frame needs {name}: install it") from None

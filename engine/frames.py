"""Results as data frames. Neither pandas nor Polars is needed until one is asked for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from importlib import import_module
from itertools import starmap
from types import ModuleType
from typing import Any, TypeVar

from numpy.typing import NDArray

from joinfit.errors import DataError, MissingDependency, OptionError

Row = TypeVar("Row", bound=Sequence[Any])

_LIBRARIES = ("pandas", "polars")


class Rows(list[Row]):
    """A list of rows that knows its columns' names."""

    def __init__(self, rows: Iterable[Row] = (), columns: Iterable[str] = ()) -> None:
        super().__init__(rows)
        self.columns = list(columns)

    def to_pandas(self) -> Any:
        pandas = _library("pandas")
        made = pandas.DataFrame(list(map(tuple, self)), columns=self.columns)
        for place, (_, column) in enumerate(made.items()):
            # With a NULL among them, integers become floats, and long ones would lose digits.
            if column.dtype.kind == "f" and (column.abs() >= 2**53).any():
                cells = [row[place] for row in self]
                if all(cell is None or isinstance(cell, int) for cell in cells):
                    made.isetitem(place, pandas.array(cells, "Int64"))
        return made

    def to_polars(self) -> Any:
        polars = _library("polars")
        if repeated := [name for name, times in Counter(self.columns).items() if times > 1]:
            raise DataError(f"Polars allows one column named {repeated[0]!r}: rename one with AS")

        def column(place: int, name: str) -> Any:
            cells = [(row[place],) for row in self]
            # Polars's decimals have no NaN.
            if any(isinstance(cell, Decimal) and not cell.is_finite() for (cell,) in cells):
                cells = [(cell if cell is None else float(cell),) for (cell,) in cells]
            try:
                return polars.DataFrame(cells, [name], orient="row", infer_schema_length=None)[name]
            except (polars.exceptions.PolarsError, TypeError, OverflowError):
                # JSON documents need not have a type in common.
                return polars.Series(name, [cell for (cell,) in cells], polars.Object)

        return polars.DataFrame(list(starmap(column, enumerate(self.columns))))


def embeddings_frame(
    ids: NDArray[Any], vectors: NDArray[Any], sides: Sequence[str] | None, library: str
) -> Any:
    """Columns `vertex`, `side` if there are sides, and `v1`, `v2` and so on."""
    columns: dict[str, Any] = {"vertex": ids.tolist()} | ({"side": sides} if sides else {})
    return frame(columns | {f"v{i}": column for i, column in enumerate(vectors.T, 1)}, library)


def frame(columns: Mapping[str, Any], library: str) -> Any:
    module = _library(library)
    # The two sides of a graph may have ids of two types, which Polars would refuse.
    return module.DataFrame(columns, **({"strict": False} if library == "polars" else {}))


def _library(name: str) -> ModuleType:
    if name not in _LIBRARIES:
        raise OptionError(f"library must be one of {', '.join(_LIBRARIES)}, not {name!r}")
    try:
        return import_module(name)
    except ImportError:
        raise MissingDependency(f"this data frame needs {name}: install it") from None

"""A SELECT that is built up in layers over a query, and the features that it starts from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.engine.scoring.sql.expressions import look_up
from joinfit.engine.texts import Texts
from joinfit.errors import QueryError
from joinfit.planner.emit.elements import whole
from joinfit.planner.features.arrays import bad_shapes, shape_message
from joinfit.planner.features.roles import Features, bad_weight, not_finite, number_value
from joinfit.planner.features.values import FLOATS, Element, as_array, as_level
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.statement import Binary

_ALWAYS_FINITE = ("int2", "int4", "int8", "bool", "money", "time", "timetz")
_DIGITS = "current_setting('extra_float_digits')"
_TOO_FEW_DIGITS = f"({_DIGITS} || ' is too low for levels: SET extra_float_digits = 1')::int::text"


@dataclass
class Layers:
    source: str  # what follows FROM; its alias is q
    ids: list[str]  # carried through every layer

    def add(self, items: Mapping[str, str], where: str = "") -> list[str]:
        """Compute these once for each row, and give their names. Nothing else is carried on."""
        names = [f"id{i}" for i in range(len(self.ids))]
        select = self.select(dict(zip(names, self.ids, strict=True)) | dict(items))
        # Without OFFSET, PostgreSQL would copy each expression to wherever its name is used.
        # A bare 0 is cast too late for the planner to see that parallel workers may be used.
        self.source, self.ids = f"(\n{select}{where}\nOFFSET '0') q", names
        return list(items)

    def select(self, items: Mapping[str, str]) -> str:
        listed = (sql if sql == name else f"{sql} AS {name}" for name, sql in items.items())
        return "SELECT " + ",\n  ".join(listed) + f"\nFROM {self.source}"


def over(
    source: str, columns: Sequence[Column], predictor: Predictor, ids: Sequence[str]
) -> Layers:
    """The layers over a relation or sub-select. Its long arrays are fetched once for each row."""
    features, types = predictor.features, {column.name: column for column in columns}
    read = [feature.column for feature in (*features.numbers[1:], *features.categories)]
    items = {name: identifier(name) for name in (*ids, *read)}
    arrays = {
        f.column: whole(value.array).sql
        for f in features.numbers
        if f.element == 1 and f.column not in ids
        for value in [number_value(f, SqlText.of(identifier(f.column)), types[f.column])]
        if isinstance(value, Element)
    }
    if arrays:
        listed = Layers(f"{source} q", []).select(
            {identifier(n): s for n, s in (items | arrays).items()}
        )
        source = f"(\n{listed}\nOFFSET '0')"
    return Layers(f"{source} q", [identifier(name) for name in ids])


class Inputs:
    """Expressions for a predictor's features in a query with these columns."""

    def __init__(
        self,
        predictor: Predictor,
        columns: Sequence[Column],
        parameters: list[Binary] | None = None,
    ) -> None:
        self._predictor, self._parameters = predictor, parameters
        self._columns = {column.name: column for column in columns}
        self.numbers = {}  # by slot
        for slot, feature in enumerate(predictor.features.numbers[1:], 1):
            value = number_value(feature, *self._column(feature.column))
            cast = "" if value.carrier == "float8" else "::float8"
            self.numbers[slot] = value.text.wrapped().sql + cast
            if feature.element == 1:
                array = as_array(*self._column(feature.column))
                message = shape_message(feature, array)
                self.numbers[slot] = f"coalesce({message}::float8, {array.sql}[1]::float8)"

    def look_up(self, category: int, places: Codes, results: NDArray[Any], unseen: float) -> str:
        """`results` has one for each of the levels at these places."""
        column = self._predictor.features.categories[category].column
        text, described = self._column(column)
        if not described.type_oid:
            # The type is only assumed. With a cast, another type gets as far as our own error.
            text = SqlText.of(text, f"::{described.type_name}")
        value, every = as_level(text, described), self._predictor.levels[category]
        levels: Sequence[Level] = Texts.of(every).take(places)
        if self._columns[column].type_name == "bool":
            levels = [each and {"false": "0", "true": "1"}.get(each, "") for each in levels]
        level = value.text.wrapped().sql
        if self._columns[column].type_name in FLOATS:  # plain SQL may be run in any session
            level = f"(CASE WHEN {_DIGITS}::int > 0 THEN {level} ELSE {_TOO_FEW_DIGITS} END)"
        return look_up(level, value.carrier, levels, results, unseen, self._parameters)

    def place(self, category: int) -> str:
        """Of a row's level, or -1."""
        places = np.arange(len(self._predictor.levels[category]), dtype=np.int32)
        return self.look_up(category, places, places, -1)

    def fault(self, numbers: Mapping[int, str]) -> str | None:
        """A NULL float8, or an error that names a column with NaN or infinity. None if none can.

        Plain SQL has no RAISE, so the message is cast to a number.
        """
        features = self._predictor.features.numbers
        arms = [
            f"WHEN abs({sql}) >= 'Infinity' THEN {literal(str(not_finite(features[slot])))}"
            for slot, sql in numbers.items()
            if self._columns[features[slot].column].type_name not in _ALWAYS_FINITE
        ]
        return "CASE " + "\n    ".join(arms) + " END::float8" if arms else None

    def read(self, layers: Layers, codes: Mapping[int, str]) -> str:
        """Add a layer of numbers x1... and `codes` p0...; gives the next layer's WHERE clause."""
        numbers = {f"x{slot}": sql for slot, sql in self.numbers.items()}
        layers.add(numbers | {f"p{category}": sql for category, sql in codes.items()})
        # In a column, the check would be skipped for a number that the model happens not to use.
        fault = self.fault({slot: f"x{slot}" for slot in self.numbers})
        return f"\nWHERE coalesce({fault}, 0) <> 1" if fault else ""

    def _column(self, name: str) -> tuple[SqlText, Column]:
        return SqlText.of(identifier(name)), self._columns[name]


@contextmanager
def own_faults(features: Features) -> Iterator[None]:
    """Plain SQL can only raise ours inside an error of its own."""
    try:
        yield
    except QueryError as error:
        faults = [*map(not_finite, features.numbers)]
        faults += [each for f in features.numbers if f.element == 1 for each in bad_shapes(f)]
        faults += [bad_weight(features.weight)] if features.weight else []
        raise next((fault for fault in faults if str(fault) in str(error)), error) from None

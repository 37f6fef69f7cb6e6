"""Read a model's features from a query's columns, in SQL. Every form's SQL starts from these.

Plain SQL has no RAISE. So to refuse a value, such as NaN, the SQL casts our message to a number.
PostgreSQL's error then quotes the message, and `translated_errors` turns it back into ours.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.scoring.sql.lookups import look_up
from joinfit.engine.scoring.sql.subqueries import NestedSelect
from joinfit.engine.texts import Texts
from joinfit.errors import QueryError
from joinfit.planner.emit.elements import whole
from joinfit.planner.features.arrays import bad_shapes, shape_message
from joinfit.planner.features.roles import Feature, Features, bad_weight, not_finite, number_value
from joinfit.planner.features.values import FLOATS, Element, as_array, as_level
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.statement import BinaryValue

_ALWAYS_FINITE = ("int2", "int4", "int8", "bool", "money", "time", "timetz")
_BOOLEAN_LEVELS = {"false": "0", "true": "1"}  # SQL reads a boolean category as an integer
_DIGITS = "current_setting('extra_float_digits')"
_TOO_FEW_DIGITS = f"({_DIGITS} || ' is too low for levels: SET extra_float_digits = 1')::int::text"


class FeatureSql:
    """SQL expressions for a model's features, over a query that has these columns.

    If the statement can have `parameters`, large tables of levels are appended to them.
    """

    def __init__(
        self,
        features: Features,
        levels: Sequence[Texts],
        columns: Sequence[Column],
        parameters: list[BinaryValue] | None = None,
    ) -> None:
        self.features = features
        self._levels = levels
        self._columns = {column.name: column for column in columns}
        self._parameters = parameters
        # A float8 for each number, by its index in `features.numbers`. The label is at 0.
        self.numbers = {
            index: self._number(feature) for index, feature in enumerate(features.numbers[1:], 1)
        }

    def start_select(self, source: str, ids: Sequence[str] = ()) -> NestedSelect:
        """Return a SELECT to build on, over a relation or sub-select, that carries the `ids`.

        Array columns are first unpacked, once for each row, and not again for each element.
        """
        unpacked = {}
        for feature in self.features.numbers:
            if feature.element == 1 and feature.column not in ids:
                value = number_value(feature, *self._column(feature.column))
                if isinstance(value, Element):
                    unpacked[identifier(feature.column)] = whole(value.array).sql
        if unpacked:
            inputs = (*self.features.numbers[1:], *self.features.categories)
            names = map(identifier, (*ids, *(feature.column for feature in inputs)))
            items = {name: name for name in names} | unpacked
            source = f"(\n{NestedSelect(f'{source} q', []).select(items)}\nOFFSET '0')"
        return NestedSelect(f"{source} q", [identifier(name) for name in ids])

    def nest_features(self, select: NestedSelect, codes: Mapping[int, str]) -> str:
        """Nest the numbers as x1, x2..., and the expressions in `codes` as p0, p1... by category.

        Return a WHERE clause that refuses NaN and infinity, which the next sub-select must have.
        """
        numbers = {f"x{index}": sql for index, sql in self.numbers.items()}
        select.nest(numbers | {f"p{category}": sql for category, sql in codes.items()})
        # In a column, the check would be skipped for a number that the model happens not to use.
        check = self.finite_check({index: f"x{index}" for index in self.numbers})
        return f"\nWHERE coalesce({check}, 0) <> 1" if check else ""

    def look_up(self, category: int, positions: Codes, results: NDArray[Any], unseen: float) -> str:
        """Return SQL that gives `results[i]` for the level at `positions[i]`, or else `unseen`."""
        text, column = self._column(self.features.categories[category].column)
        if not column.type_oid:
            # The type is only assumed. With a cast, another type gets as far as our own error.
            text = SqlText.of(text, f"::{column.type_name}")
        value = as_level(text, column)
        sql, levels = value.text.wrapped().sql, self._levels[category].take(positions)
        if column.type_name == "bool":
            levels = Texts.of(level and _BOOLEAN_LEVELS.get(level, "") for level in levels)
        if column.type_name in FLOATS:  # the SQL may be run in a session that rounds floats' text
            sql = f"(CASE WHEN {_DIGITS}::int > 0 THEN {sql} ELSE {_TOO_FEW_DIGITS} END)"
        return look_up(sql, value.carrier, levels, results, unseen, self._parameters)

    def level_position(self, category: int) -> str:
        """Return SQL for the position of a row's level among the model's, or -1 if it is unseen."""
        positions = np.arange(len(self._levels[category]), dtype=np.int32)
        return self.look_up(category, positions, positions, -1)

    def finite_check(self, numbers: Mapping[int, str]) -> str | None:
        """Return a float8 that is NULL, or raises an error naming a column with NaN or infinity.

        Return None if the types of these numbers can hold neither.
        """
        arms = []
        for index, sql in numbers.items():
            feature = self.features.numbers[index]
            if self._columns[feature.column].type_name not in _ALWAYS_FINITE:
                message = literal(str(not_finite(feature)))
                arms.append(f"WHEN abs({sql}) >= 'Infinity' THEN {message}")  # NaN sorts highest
        return "CASE " + "\n    ".join(arms) + " END::float8" if arms else None

    def _number(self, feature: Feature) -> str:
        text, column = self._column(feature.column)
        value = number_value(feature, text, column)
        if feature.element == 1:  # an array's first element also checks the array's shape
            array = as_array(text, column)
            return f"coalesce({shape_message(feature, array)}::float8, {array.sql}[1]::float8)"
        sql = value.text.wrapped().sql
        return sql if value.carrier == "float8" else f"{sql}::float8"

    def _column(self, name: str) -> tuple[SqlText, Column]:
        return SqlText.of(identifier(name)), self._columns[name]


@contextmanager
def translated_errors(features: Features) -> Iterator[None]:
    """Raise our own error in place of a failed cast that quotes its message."""
    try:
        yield
    except QueryError as error:
        candidates = [not_finite(feature) for feature in features.numbers]
        for feature in features.numbers:
            if feature.element == 1:
                candidates += bad_shapes(feature)
        if features.weight:
            candidates.append(bad_weight(features.weight))
        raise next((ours for ours in candidates if str(ours) in str(error)), error) from None

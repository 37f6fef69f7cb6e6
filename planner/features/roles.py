"""Describe the features that a model reads and stores, and make the errors about their values.

A *number* is a column that is read as a numeric value, and a *level* is one value of a category.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from joinfit.errors import DataError, LimitError, QueryError
from joinfit.planner.features import values
from joinfit.planner.features.values import Value
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import Column

LabelKind = Literal["number", "class", "none"]

# Products of weights outside these would leave the range of float8. A smaller one counts as 0.
LEAST_WEIGHT, GREATEST_WEIGHT = 1e-60, 1e60
MAX_FEATURES = 1600  # PostgreSQL returns at most 1,664 columns, and keys need some


@dataclass(frozen=True)
class Feature:
    """A column, or one element of an array column."""

    column: str
    kind: str  # what `values.kind_of` gave for its type in training
    element: int = 0  # its subscript, from 1; 0 if the column is not an array
    length: int = 0  # of the array
    type_name: str = field(default="", compare=False)  # in training
    # The settings that its meaning depends on, as `level_settings` probed them in training.
    settings: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        """The name to show to the user, such as `price` or `embedding[3]`."""
        return f"{self.column}[{self.element}]" if self.element else self.column

    def stored(self) -> dict[str, Any]:
        """Return the fields as plain data, leaving out `settings` if there are none."""
        fields = vars(self).copy()
        if settings := fields.pop("settings"):
            fields["settings"] = dict(settings)
        return fields


@dataclass(frozen=True)
class Features:
    """What a model reads from a query.

    `numbers[0]` is always the label, so the numeric features start at 1. If the label is a class,
    its values are read as `groups[0]`. With no label, `numbers[0]` names no column.
    """

    numbers: tuple[Feature, ...]
    categories: tuple[Feature, ...]
    target: LabelKind = "number"
    groups: tuple[Feature, ...] = ()  # read as categories, but not features; a class comes first
    weight: Feature | None = None
    foreign_keys: tuple[str, ...] = ()  # integer columns that became categories, as foreign keys
    row_keys: tuple[str, ...] = ()  # columns that became ids, as the key of the label's row

    def __post_init__(self) -> None:
        check_feature_count(len(self.numbers[1:]) + len(self.categories))

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the features from what `stored` returned."""
        numbers, categories, groups = (
            tuple(Feature(**fields) for fields in stored.get(kind, ()))
            for kind in ("numbers", "categories", "groups")
        )
        weight = Feature(**stored["weight"]) if stored.get("weight") else None
        keys = (tuple(map(str, stored.get(kind, ()))) for kind in ("foreign_keys", "row_keys"))
        return cls(numbers, categories, stored.get("target", "number"), groups, weight, *keys)

    def stored(self) -> dict[str, Any]:
        """Return the features as plain data that JSON can hold."""
        return {
            "numbers": [feature.stored() for feature in self.numbers],
            "categories": [feature.stored() for feature in self.categories],
            "target": self.target,
            "groups": [feature.stored() for feature in self.groups],
            "weight": self.weight.stored() if self.weight else None,
            "foreign_keys": list(self.foreign_keys),
            "row_keys": list(self.row_keys),
        }

    @property
    def read(self) -> tuple[Feature, ...]:
        """The columns that are read as numbers. A weight comes last, as its `reciprocal`."""
        return self.numbers if self.weight is None else (*self.numbers, self.weight)

    @property
    def coded(self) -> tuple[Feature, ...]:
        """The columns that are read as levels: the categories, and then the groups."""
        return self.categories + self.groups

    def key_notices(self) -> list[str]:
        """Say which columns got their role from a declared key, and how to undo that."""
        category = "a foreign key, so it is a category: cast it to float8 to make it a number"
        id_ = "the key of its row, so it is not a feature: cast it to another type to make it one"
        roles = dict.fromkeys(self.foreign_keys, category) | dict.fromkeys(self.row_keys, id_)
        return [f'column "{name}" is {role}' for name, role in roles.items()]


def bad_weight(feature: Feature) -> DataError:
    """Return the error for a sample weight that cannot be used."""
    return DataError(
        f'the sample weight "{feature.column}" is NULL, negative, NaN or over {GREATEST_WEIGHT:g}'
        " in some row: filter those rows out, or give them 0"
    )


def reciprocal(weight: Value) -> Value:
    """Write 1 / weight, or NULL for an unusable weight. A weighted sum of it counts the rows."""
    usable = SqlText.of(
        weight.text.wrapped(), f"BETWEEN {LEAST_WEIGHT} AND {GREATEST_WEIGHT}::float8"
    )
    inverse = SqlText.of("1 /", weight.text.wrapped(), "::float8")
    return Value(SqlText.of("CASE WHEN", usable, "THEN", inverse, "END"), "float8")


def has_weight(weight: Value) -> SqlText:
    """Write the condition that leaves out the rows of weight 0."""
    return SqlText.of(
        "(", weight.text.wrapped(), f"BETWEEN 0 AND {LEAST_WEIGHT}::float8) IS NOT TRUE"
    )


class BadArray(DataError):
    """An array holds NaN, or has the wrong shape and was read as NaN. See `shapes_named`."""

    feature: Feature


def not_finite(feature: Feature) -> DataError:
    """Return the error for a feature that holds NaN or infinity."""
    message = (
        f'column "{feature.column}" holds NaN or infinity:'
        " filter those rows out, or make the values NULL"
    )
    if not feature.element:
        return DataError(message)
    error = BadArray(message)
    error.feature = feature
    return error


def number_value(feature: Feature, text: SqlText, column: Column) -> Value:
    """Write the value of a numeric feature, given the expression and the type of its column."""
    if feature.element:
        return values.as_element(text, column, feature.element, feature.length)
    return values.as_number(text, column)


def columns_by_name(columns: Sequence[Column]) -> dict[str, Column]:
    """Index a query's columns by their names, which must all differ."""
    for name, count in Counter(column.name for column in columns).items():
        if count > 1:
            raise QueryError(
                f'the query has {count} columns called "{name}": name them apart with AS'
            )
    return {column.name: column for column in columns}


def check_feature_count(features: int) -> None:
    """Refuse more than MAX_FEATURES features."""
    if features > MAX_FEATURES:
        raise LimitError(
            f"the query has {features:,} features or more, and the limit is {MAX_FEATURES:,}:"
            " select fewer columns or shorter arrays"
        )

"""Which of a query's columns are the label, numbers and categories."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from joinfit.errors import DataError, LimitError, OptionError, QueryError
from joinfit.planner.features import level_settings, values
from joinfit.planner.features.keys import find_keys
from joinfit.planner.features.values import Value
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier

LabelKind = Literal["number", "class", "none"]

# Products of weights outside these would leave the range of float8. A smaller one counts as 0.
LEAST_WEIGHT, GREATEST_WEIGHT = 1e-60, 1e60
MAX_FEATURES = 1600  # PostgreSQL returns at most 1,664 columns, and keys need some
_ZONED = ("_timestamptz", "tstzrange", "tstzmultirange")  # their text is in the session's time zone


@dataclass(frozen=True)
class Feature:
    """A column, or one element of an array column."""

    column: str
    kind: str  # of its type in training, as `values.kind_of` gives it
    element: int = 0  # from 1
    length: int = 0
    type_name: str = field(default="", compare=False)  # in training
    # The settings that its meaning depends on, as `level_settings` probed them in training.
    settings: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return f"{self.column}[{self.element}]" if self.element else self.column


@dataclass(frozen=True)
class Features:
    """What a model reads. The first number is the label's place, whatever the target."""

    numbers: tuple[Feature, ...]
    categories: tuple[Feature, ...]
    target: LabelKind = "number"
    groups: tuple[Feature, ...] = ()  # read as categories, but not features; a class comes first
    weight: Feature | None = None
    foreign_keys: tuple[str, ...] = ()  # integer columns that are categories for being such keys
    row_keys: tuple[str, ...] = ()  # columns that are ids for being the key of the label's row

    def __post_init__(self) -> None:
        _check_count(len(self.numbers[1:]) + len(self.categories))

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `stored`."""
        numbers, categories, groups = (
            tuple(Feature(**each) for each in stored.get(kind, ()))
            for kind in ("numbers", "categories", "groups")
        )
        weight = Feature(**stored["weight"]) if stored.get("weight") else None
        keys = (tuple(map(str, stored.get(kind, ()))) for kind in ("foreign_keys", "row_keys"))
        return cls(numbers, categories, stored.get("target", "number"), groups, weight, *keys)

    def stored(self) -> dict[str, Any]:
        def plain(items: list[tuple[str, Any]]) -> dict[str, Any]:
            return {k: list(v) if isinstance(v, tuple) else v for k, v in items if v != {}}

        return asdict(self, dict_factory=plain)

    @property
    def read(self) -> tuple[Feature, ...]:
        """The numbers by slot. The weight's slot comes last, and holds its reciprocal."""
        return self.numbers if self.weight is None else (*self.numbers, self.weight)

    @property
    def coded(self) -> tuple[Feature, ...]:
        """All that is read as levels."""
        return self.categories + self.groups

    def key_notices(self) -> list[str]:
        """Say which columns got their role from a declared key, and how to undo that."""
        category = "a foreign key, so it is a category: cast it to float8 to make it a number"
        id_ = "the key of its row, so it is an id: cast it to another type to make it a feature"
        roles = dict.fromkeys(self.foreign_keys, category) | dict.fromkeys(self.row_keys, id_)
        return [f'column "{name}" is {role}' for name, role in roles.items()]


@dataclass(frozen=True)
class Roles:
    """What a job's options make of the query's columns, by name."""

    label: str | None
    target: LabelKind
    categorical: Collection[str] = ()
    id_columns: Collection[str] = ()
    group_by: Sequence[str] = ()
    weight: str | None = None
    reads_row_keys: bool = False  # a sample gives every column, and leaves ids out only later


def choose_features(
    query: str, columns: Sequence[Column], roles: Roles, server: ServerProbes
) -> Features:
    """Make a feature of every column with no other role, of the kind that its type suggests.

    Declared keys are the exception. An integer foreign key is a category, and the key of the
    label's row is an id.
    """
    by_name, categorical = columns_by_name(columns), roles.categorical
    _check_roles(roles, by_name)

    def plain(name: str) -> Feature:
        return Feature(name, values.kind_of(by_name[name]), type_name=by_name[name].type_name)

    def number(name: str) -> Feature:
        return replace(plain(name), settings=level_settings.of_number(by_name[name], server))

    def category(name: str) -> Feature:
        return replace(plain(name), settings=level_settings.of_levels(by_name[name], server))

    of_label = category if roles.target == "class" else number
    numbers = [Feature("", "number") if roles.label is None else of_label(roles.label)]
    groups = (*numbers[: roles.target == "class"], *map(category, roles.group_by))
    taken = {roles.label, roles.weight, *roles.group_by} | {*roles.id_columns} - {*categorical}
    keys = find_keys(query, list(by_name), roles.label, server)
    categories, foreign_keys, row_keys = [], [], []
    for name, column in by_name.items():
        kind = values.kind_of(column)
        if name in taken:
            continue
        if name in keys.of_row and name not in categorical:
            row_keys.append(name)
            if not roles.reads_row_keys:
                continue
        if name in categorical or values.is_category(column):
            categories.append(category(name))
        elif name in keys.foreign - keys.of_row and column.type_name in values.INTEGERS:
            categories.append(category(name))
            foreign_keys.append(name)
        elif values.is_number(column):
            numbers.append(number(name))
        elif kind == "array":
            length = _length(query, column, server)
            _check_count(len(numbers[1:]) + len(categories) + length)
            elements = range(1, length + 1)
            numbers += [replace(plain(name), element=i, length=length) for i in elements]
        else:
            raise QueryError(
                f'column "{name}" is of type {column.type_sql}, which is neither a number nor a'
                " category: cast it, or list it in categorical or id_columns"
            )
    for feature in (*categories, *groups):
        if feature.type_name in _ZONED:
            raise QueryError(
                f'column "{feature.column}" would have other levels in another time zone:'
                " select its times as columns of their own"
            )
    weight = None if roles.weight is None else plain(roles.weight)
    return Features(
        tuple(numbers),
        tuple(categories),
        roles.target,
        groups,
        weight,
        tuple(foreign_keys),
        tuple(row_keys),
    )


def bad_weight(feature: Feature) -> DataError:
    return DataError(
        f'the sample weight "{feature.column}" is NULL, negative, NaN or over {GREATEST_WEIGHT:g}'
        " in some row: filter those rows out, or give them 0"
    )


def reciprocal(weight: Value) -> Value:
    """NULL for a weight that cannot serve. A weighted sum of these counts the rows."""
    usable = SqlText.of(
        weight.text.wrapped(), f"BETWEEN {LEAST_WEIGHT} AND {GREATEST_WEIGHT}::float8"
    )
    inverse = SqlText.of("1 /", weight.text.wrapped(), "::float8")
    return Value(SqlText.of("CASE WHEN", usable, "THEN", inverse, "END"), "float8")


def weighs(weight: Value) -> SqlText:
    """The condition that leaves out the rows of weight 0."""
    return SqlText.of(
        "(", weight.text.wrapped(), f"BETWEEN 0 AND {LEAST_WEIGHT}::float8) IS NOT TRUE"
    )


class BadArray(DataError):
    """An array holds NaN, or has the wrong shape and was read as NaN. See `shapes_named`."""

    feature: Feature


def not_finite(feature: Feature) -> DataError:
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
    if feature.element:
        return values.as_element(text, column, feature.element, feature.length)
    return values.as_number(text, column)


def _check_roles(roles: Roles, by_name: Mapping[str, Column]) -> None:
    label, weight = roles.label, roles.weight
    others = {*roles.id_columns, *roles.group_by, *([] if weight is None else [weight])}
    if label in others or (label in roles.categorical and roles.target != "class"):
        raise OptionError(
            f'the label "{label}" cannot also be categorical, an id column, a group or the weight'
        )
    unfit = {"number": ("text", "array"), "class": ("array",), "none": ()}[roles.target]
    if label is not None and values.kind_of(by_name[label]) in unfit:
        raise QueryError(
            f'the label "{label}" must be a {roles.target}, not {by_name[label].type_sql}'
        )
    if weight is not None and values.kind_of(by_name[weight]) != "number":
        raise QueryError(
            f'the sample weight "{weight}" must be a number, not {by_name[weight].type_sql}'
        )


def columns_by_name(columns: Sequence[Column]) -> dict[str, Column]:
    for name, count in Counter(column.name for column in columns).items():
        if count > 1:
            raise QueryError(
                f'the query has {count} columns called "{name}": name them apart with AS'
            )
    return {column.name: column for column in columns}


def _check_count(features: int) -> None:
    if features > MAX_FEATURES:
        raise LimitError(
            f"the query has {features:,} features or more, and the limit is {MAX_FEATURES:,}:"
            " select fewer columns or shorter arrays"
        )


def _length(query: str, column: Column, server: ServerProbes) -> int:
    name = identifier(column.name)
    array = values.as_array(SqlText.of(name), column).sql
    first = f"SELECT cardinality({array}) FROM (\n{query}\n) q WHERE {name} IS NOT NULL LIMIT 1"
    [(length,)] = summarise_samples(server, [f"SELECT ({first})"])
    return max(length or 0, 1)

"""Which of a query's columns are the label, numbers and categories."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from joinfit.errors import DataError, LimitError, OptionError, QueryError
from joinfit.planner import values
from joinfit.planner.text import Text
from joinfit.planner.values import Value
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier

MAX_FEATURES = 1600  # PostgreSQL returns at most 1,664 columns, and keys need some
_A_KIND = {
    "number": "a number",
    "boolean": "a boolean",
    "instant": "a date or timestamp",
    "duration": "a time or interval",
    "array": "an array of numbers",
    "text": "text",
}


@dataclass(frozen=True)
class Feature:
    """A column, or one element of an array column."""

    column: str
    kind: str  # of its type in training, as `values.kind_of` gives it
    element: int = 0  # from 1
    length: int = 0

    @property
    def name(self) -> str:
        return f"{self.column}[{self.element}]" if self.element else self.column


@dataclass(frozen=True)
class Features:
    """What a model reads. The label is the first number."""

    numbers: tuple[Feature, ...]
    categories: tuple[Feature, ...]

    def __post_init__(self) -> None:
        if (count := len(self.numbers) + len(self.categories)) > MAX_FEATURES:
            raise LimitError(
                f"the query has {count:,} features, and the limit is {MAX_FEATURES:,}:"
                " select fewer columns or shorter arrays"
            )

    def check(self, columns: Sequence[Column]) -> None:
        """Refuse a query that lacks one of these, or has it in a type that cannot serve."""
        wanted = {feature.column for feature in (*self.numbers, *self.categories)}
        by_name = _by_name([column for column in columns if column.name in wanted])
        for feature in (*self.numbers, *self.categories):
            if feature.column not in by_name:
                raise QueryError(
                    f'the query has no column "{feature.column}", which the model needs'
                )
            found = values.kind_of(by_name[feature.column])
            # A level is known by its text, and a boolean that is a number is 0 or 1.
            also = "boolean" if feature in self.numbers else "text"
            if found != feature.kind and {found, feature.kind} != {also, "number"}:
                raise QueryError(
                    f'column "{feature.column}" is {by_name[feature.column].type_sql}, but the'
                    f" model was trained on {_A_KIND[feature.kind]} there: cast it"
                )


def choose_features(
    query: str,
    columns: Sequence[Column],
    label: str,
    categorical: Collection[str],
    id_columns: Collection[str],
    catalog: Catalog,
) -> Features:
    """Every column but the label and the ids is a feature, of the kind that its type suggests."""
    if clash := {*categorical, *id_columns} & {label}:
        raise OptionError(f'the label "{clash.pop()}" cannot also be categorical or an id column')
    by_name = _by_name(columns)
    if values.kind_of(by_name[label]) in ("text", "array"):
        raise QueryError(f'the label "{label}" must be a number, not {by_name[label].type_sql}')
    numbers, categories = [Feature(label, values.kind_of(by_name[label]))], []
    for name, column in by_name.items():
        kind = values.kind_of(column)
        if name == label or name in id_columns:
            continue
        if name in categorical or values.is_category(column):
            categories.append(Feature(name, kind))
        elif values.is_number(column):
            numbers.append(Feature(name, kind))
        elif kind == "array":
            length = _length(query, column, catalog)
            numbers += [Feature(name, kind, i + 1, length) for i in range(min(length, 10**5))]
        else:
            raise QueryError(
                f'column "{name}" is of type {column.type_sql}, which is neither a number nor a'
                " category: cast it, or list it in categorical or id_columns"
            )
    return Features(tuple(numbers), tuple(categories))


def not_finite(feature: Feature) -> DataError:
    shape = f", or an array that is not a list of {feature.length}" if feature.element == 1 else ""
    return DataError(
        f'column "{feature.column}" holds NaN or infinity{shape}:'
        " filter those rows out, or make the values NULL"
    )


def number_value(feature: Feature, text: Text, column: Column) -> Value:
    if feature.element:
        return values.as_element(text, column, feature.element, feature.length)
    return values.as_number(text, column)


def _by_name(columns: Sequence[Column]) -> dict[str, Column]:
    for name, count in Counter(column.name for column in columns).items():
        if count > 1:
            raise QueryError(
                f'the query has {count} columns called "{name}": name them apart with AS'
            )
    return {column.name: column for column in columns}


def _length(query: str, column: Column, catalog: Catalog) -> int:
    name = identifier(column.name)
    array = name if column.category == "A" else f"{name}::real[]"
    first = f"SELECT cardinality({array}) FROM (\n{query}\n) q WHERE {name} IS NOT NULL LIMIT 1"
    [(length,)] = catalog.measure([f"SELECT ({first})"])
    return max(length or 0, 1)

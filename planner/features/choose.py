"""Give each column of a query its role: label, number, category, group, weight or id.

A job's options name some roles. Every other column is a feature of the kind that its type suggests,
unless it is a declared key. With the label `stars`,

    SELECT r.id, r.user_id, f.genre, f.minutes, r.stars FROM ratings r JOIN films f ON ...

has the number `minutes` and the category `genre`. `user_id` is a category too if it is a foreign
key, and `id` is left out if it is the primary key of `ratings`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from joinfit.errors import OptionError, QueryError
from joinfit.planner.features import level_settings, values
from joinfit.planner.features.keys import find_keys
from joinfit.planner.features.roles import (
    Feature,
    Features,
    LabelKind,
    check_feature_count,
    columns_by_name,
)
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes, first_array_length
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier

_ZONED = ("_timestamptz", "tstzrange", "tstzmultirange")  # their text is in the session's time zone


@dataclass(frozen=True)
class Roles:
    """The roles that a job's options give to the query's columns, by name."""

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

    groups = []
    if roles.label is None:
        numbers = [Feature("", "number")]
    elif roles.target == "class":
        numbers = [category(roles.label)]
        groups.append(numbers[0])
    else:
        numbers = [number(roles.label)]
    groups += map(category, roles.group_by)
    ids = set(roles.id_columns) - set(categorical)
    taken = {roles.label, roles.weight, *roles.group_by, *ids}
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
            length = _array_length(query, column, server)
            check_feature_count(len(numbers[1:]) + len(categories) + length)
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
        tuple(groups),
        weight,
        tuple(foreign_keys),
        tuple(row_keys),
    )


def _check_roles(roles: Roles, by_name: Mapping[str, Column]) -> None:
    label, weight = roles.label, roles.weight
    others = {*roles.id_columns, *roles.group_by, weight} - {None}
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


def _array_length(query: str, column: Column, server: ServerProbes) -> int:
    """Return the length of a column's first array. Reading checks that the rest have the same."""
    name = identifier(column.name)
    array = values.as_array(SqlText.of(name), column).sql
    return first_array_length(server, query, name, array) or 1

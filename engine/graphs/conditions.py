"""Work out what the conditions of a self-join say about its columns, however they are spelt.

A column is *exact* if its equal values are identical, so that one can stand for another. Integers
are exact. Numerics are not, because 1.0 equals 1.00 but is written differently.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from joinfit.planner.bind.query import Query
from joinfit.planner.parse.conditions import as_comparison, as_negation, equality
from joinfit.planner.parse.text import ColumnId, SqlText
from joinfit.planner.probes import ServerProbes

# The family of each exact column's type. Types of one family can be compared with each other.
ExactColumns = Mapping[ColumnId, str]

_FAMILY_BY_TYPE_OID = {
    **dict.fromkeys((20, 21, 23), "int"),
    **dict.fromkeys((25, 1043), "text"),
    1082: "date",
    2950: "uuid",
}


class Inequality(NamedTuple):
    """Two operands that a condition wants unequal. If they are `ordered`, `low` is the lower."""

    low: SqlText
    high: SqlText
    ordered: bool
    accepts_null: bool = False  # it is IS DISTINCT FROM


def as_inequality(condition: SqlText) -> Inequality | None:
    """Read `a < b`, `a <> b`, `NOT a = b` and their like.

    `<=` is taken as `<`. That is safe because equal operands make a self-loop, which is left out.
    """
    if negated := as_negation(condition):
        operands = equality(negated.unwrapped())
        return Inequality(*operands, ordered=False) if operands else None
    comparison = as_comparison(condition)
    if comparison is None:
        return None
    left, right = comparison.left.unwrapped(), comparison.right.unwrapped()
    if comparison.operator in ("<", "<="):
        return Inequality(left, right, ordered=True)
    if comparison.operator in (">", ">="):
        return Inequality(right, left, ordered=True)
    if comparison.operator == "<>":
        return Inequality(left, right, ordered=False)
    if comparison.operator == "IS DISTINCT FROM":
        return Inequality(left, right, ordered=False, accepts_null=True)
    return None


def exact_columns(query: Query, server: ServerProbes) -> ExactColumns:
    """Find the exact columns of a query's tables."""
    exact = {}
    for alias, relation in query.relations.items():
        if relation.table is None:
            continue
        for name, type_oid in relation.table.columns.items():
            family = _FAMILY_BY_TYPE_OID.get(type_oid)
            if family and not (family == "text" and server.loose_collations):
                exact[alias, name] = family
    return exact


def equated_columns(condition: SqlText, exact: ExactColumns) -> set[ColumnId]:
    """Return the exact columns that a condition equates, or nothing if it is more than that."""
    sides = equality(condition)
    if sides is None:
        return set()
    a, b = sides[0].column, sides[1].column
    if a and b and a in exact and exact[a] == exact.get(b):
        return {a, b}
    return set()


def determined_columns(
    query: Query, known: Collection[ColumnId], exact: ExactColumns
) -> set[ColumnId]:
    """Return the columns in which two rows must agree, if they agree in those that are `known`.

    The known columns are taken not to be NULL.
    """
    equated = [equated_columns(condition, exact) for condition in query.filters]
    not_null, agreed = set(known).union(*equated), set(known)
    while True:
        count = len(agreed)
        for pair in equated:
            if pair & agreed:
                agreed |= pair
        for alias, relation in query.relations.items():
            if relation.table is None:
                continue
            # Rows that are NULL in a unique key may repeat.
            usable = relation.table.not_null | _names(not_null, alias)
            if any(key <= usable & _names(agreed, alias) for key in relation.table.unique_keys):
                agreed |= {(alias, name) for name in relation.columns}
        if len(agreed) == count:
            return agreed


def _names(columns: set[ColumnId], alias: str) -> set[str]:
    return {name for owner, name in columns if owner == alias}

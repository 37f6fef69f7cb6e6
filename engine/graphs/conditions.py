"""What a self-join's conditions say about its columns, however they are spelt."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from joinfit.planner.bind.query import Query
from joinfit.planner.parse.clauses import equality
from joinfit.planner.parse.text import SqlText
from joinfit.sql.catalog import Catalog

Name = tuple[str, str]  # an alias, and one of its columns

_COMPARISONS = ("<>", "!=", "<", "<=", ">", ">=")
# By oid, the types whose equal values are identical. Those of one family compare with each other.
_FAMILIES = {20: "int", 21: "int", 23: "int", 25: "text", 1043: "text", 1082: "date", 2950: "uuid"}


class Comparison(NamedTuple):
    """Two operands that a condition wants unequal. If they are `ordered`, `low` is the lower."""

    low: SqlText
    high: SqlText
    ordered: bool
    takes_null: bool = False


def comparison(condition: SqlText) -> Comparison | None:
    """`<=` is taken as `<`: it is asked only where equal operands make a self-loop."""
    if condition.key(0) == "NOT":
        operands = equality(condition[1:].unwrapped())
        return Comparison(*operands, ordered=False) if operands else None
    words = condition.find("OR", "AND", "NOT", "IS", "ISNULL", "NOTNULL", "DISTINCT", "FROM")
    places = condition.find(*_COMPARISONS)
    distinct = not places and [condition.key(i) for i in words] == ["IS", "DISTINCT", "FROM"]
    if not distinct and (words or len(places) != 1):
        return None
    low, *_, high = (operand.unwrapped() for operand in condition.cut(places or words))
    sign = "<>" if distinct else condition.key(places[0]).rstrip("=")
    if sign == ">":
        low, high = high, low
    return Comparison(low, high, sign in ("<", ">"), distinct)


def exact_columns(query: Query, catalog: Catalog) -> dict[Name, str]:
    """The tables' columns in which an equal value can stand for another, with their families."""
    return {
        (alias, column): family
        for alias, relation in query.relations.items()
        for column, oid in (relation.table.columns.items() if relation.table else ())
        if (family := _FAMILIES.get(oid)) and not (family == "text" and catalog.loose_collations)
    }


def link(condition: SqlText, exact: Mapping[Name, str]) -> tuple[Name, Name] | None:
    """The two `exact` columns that a condition equates, if it is no more than that."""
    a, b = (operand.column for operand in equality(condition) or (SqlText(), SqlText()))
    return (a, b) if a and b and a in exact and exact[a] == exact.get(b) else None


def determined(query: Query, known: Collection[Name], exact: Mapping[Name, str]) -> set[Name]:
    """The columns in which two rows agree if they agree, and are not NULL, in those `known`."""
    links = [found for condition in query.filters if (found := link(condition, exact))]
    present, agreed = set(known).union(*links), set(known)

    def implied() -> Iterator[Name]:
        for pair in links:
            yield from pair if agreed.intersection(pair) else ()
        for alias, relation in query.relations.items():
            if table := relation.table:
                # Rows that are NULL in a unique key may repeat.
                own = {c for a, c in agreed if a == alias}
                own &= table.not_null | {c for a, c in present if a == alias}
                if any(key <= own for key in table.unique_keys):
                    yield from ((alias, column) for column in relation.columns)

    while more := set(implied()) - agreed:
        agreed |= more
    return agreed

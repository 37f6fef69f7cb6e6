"""Cut a query into its WITH clause, its set operations, and the clauses of each SELECT.

    SELECT DISTINCT a, b FROM t, u WHERE t.k = u.k ORDER BY a

has the items `a` and `b`, the FROM items `t` and `u`, the condition `t.k = u.k`, and the tail
`ORDER BY a`. `joins` reads a FROM item further, and `ordering` reads a tail.
"""

from dataclasses import dataclass, field

from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.planner.parse.tokens import Tokens

_SET_OPERATORS = ("UNION", "INTERSECT", "EXCEPT")
_SORTS_OR_LIMITS = ("ORDER", "LIMIT", "OFFSET", "FETCH")
_CLAUSES = ("FROM", "WHERE", "GROUP", "HAVING", "WINDOW", *_SORTS_OR_LIMITS, "FOR")


@dataclass(frozen=True)
class CommonTable:
    """One query of a WITH clause."""

    name: str
    columns: list[str]  # the names that the clause gives to its first columns
    body: SqlText
    materialized: bool
    offset: int  # of its name in the user's text, which tells it from others of the same name


@dataclass(frozen=True)
class WithClause:
    """A WITH clause. That of a query which has none is empty."""

    text: SqlText = field(default_factory=SqlText)
    tables: list[CommonTable] = field(default_factory=list)
    recursive: bool = False


@dataclass
class SelectClauses:
    """The clauses of a single SELECT."""

    items: list[SqlText]
    from_items: list[SqlText] = field(default_factory=list)
    where: SqlText | None = None
    tail: SqlText = field(default_factory=SqlText)  # GROUP BY and all that may follow it
    distinct: bool = False
    distinct_on: SqlText = field(default_factory=SqlText)


@dataclass(frozen=True)
class SetOperation:
    """A UNION, INTERSECT or EXCEPT of two queries."""

    kind: str
    left: SqlText
    right: SqlText


def is_recursive(query: SqlText) -> bool:
    """Say whether a query starts with WITH RECURSIVE."""
    tokens = Tokens.read(query)
    return tokens.key(0) == "WITH" and tokens.key(1) == "RECURSIVE"


def cut_with(query: SqlText) -> tuple[WithClause, SqlText]:
    """Return a query's WITH clause, and the rest of it."""
    tokens = Tokens.read(query)
    if tokens.key(0) != "WITH":
        return WithClause(), tokens
    recursive = is_recursive(tokens)
    tables, start = [], 2 if recursive else 1
    while True:
        keyword = next(i for i in tokens.find("AS") if i > start)
        opening = next(i for i in tokens.find("(") if i > keyword)
        closing = tokens.closing(opening)
        tables.append(
            CommonTable(
                name=tokens.pieces[start].name,
                columns=tokens[start + 1 : keyword].names(),
                body=tokens[opening + 1 : closing],
                materialized=tokens.key(keyword + 1) == "MATERIALIZED",
                offset=tokens.pieces[start].start,
            )
        )
        if tokens.key(closing + 1) in ("SEARCH", "CYCLE"):
            raise Unsupported("a recursive query has SEARCH or CYCLE")
        if tokens.key(closing + 1) != ",":
            return WithClause(tokens[: closing + 1], tables, recursive), tokens[closing + 1 :]
        start = closing + 2


def cut_union_all(query: SqlText) -> list[SqlText]:
    """Return the branches of a query that is a UNION ALL and nothing more, or else the query."""
    tokens = Tokens.read(query)
    unions = tokens.find("UNION")
    others = tokens.find("INTERSECT", "EXCEPT", *_SORTS_OR_LIMITS)
    if others or any(tokens.key(i + 1) != "ALL" for i in unions):
        return [tokens]
    first, *rest = tokens.cut(unions)
    return [first, *(branch[1:] for branch in rest)]


def cut_set_operation(query: SqlText) -> SetOperation | None:
    """Cut a query at the set operator that is applied last. ORDER BY and LIMIT are left out."""
    tokens = Tokens.read(query)
    positions = tokens.find("UNION", "EXCEPT") or tokens.find("INTERSECT")
    if not positions:
        return None
    last = positions[-1]
    start = last + 2 if tokens.key(last + 1) in ("ALL", "DISTINCT") else last + 1
    right = tokens[start : tokens.first(*_SORTS_OR_LIMITS)]
    return SetOperation(tokens.key(last), tokens[:last], right)


def cut_parenthesised(query: SqlText) -> SqlText | None:
    """Return the inner query of `(SELECT ...) ORDER BY x`, or None for a query of another form."""
    tokens = Tokens.read(query)
    if tokens.key(0) != "(" or tokens.find(*_SET_OPERATORS):
        return None
    return tokens[1 : tokens.closing(0)]


def cut_select(query: SqlText) -> SelectClauses | None:
    """Return the clauses of a single SELECT, or None for VALUES and set operations."""
    tokens = Tokens.read(query)
    if tokens.key(0) == "TABLE":
        tokens = Tokens.of("SELECT * FROM", tokens[1:])
    if tokens.key(0) != "SELECT" or tokens.find(*_SET_OPERATORS):
        return None
    starts = [i for i in tokens.find(*_CLAUSES) if _starts_clause(tokens, i)]
    head, *bodies = tokens.cut(starts)
    if head.key(1) == "DISTINCT" and head.key(2) == "ON":
        closing = head.closing(3)
        select = SelectClauses(head[closing + 1 :].items(), distinct_on=head[4:closing])
    elif head.key(1) in ("ALL", "DISTINCT"):
        select = SelectClauses(head[2:].items(), distinct=head.key(1) == "DISTINCT")
    else:
        select = SelectClauses(head[1:].items())
    for start, body in zip(starts, bodies, strict=True):
        if tokens.key(start) == "FROM":
            select.from_items = body.items()
        elif tokens.key(start) == "WHERE":
            select.where = body
        else:
            select.tail = tokens[start:]
            break
    return select


def _starts_clause(tokens: Tokens, i: int) -> bool:
    """Tell a clause's keyword from the same word in `IS DISTINCT FROM`, `WITHIN GROUP` and such."""
    if tokens.key(i) == "FROM" and tokens.key(i - 1) == "DISTINCT":
        return False
    return tokens.key(i - 1) not in ("AS", "WITHIN", "ROWS", "COLLATION")

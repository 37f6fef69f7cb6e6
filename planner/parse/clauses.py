"""Cutting a query that PostgreSQL has accepted into its clauses, joins and conditions."""

from dataclasses import dataclass, field

from joinfit.planner.parse.text import SqlText, Unsupported

_CLAUSES = (
    "FROM",
    "WHERE",
    "GROUP",
    "HAVING",
    "WINDOW",
    "ORDER",
    "LIMIT",
    "OFFSET",
    "FETCH",
    "FOR",
)
_JOIN_WORDS = ("NATURAL", "CROSS", "INNER", "LEFT", "RIGHT", "FULL", "OUTER")
_LOOSER_THAN_EQUALS = ("AND", "OR", "NOT", "IS", "ISNULL", "NOTNULL", "ANY", "SOME", "ALL")


@dataclass
class CommonTable:
    name: str
    columns: list[str]
    body: SqlText
    materialized: bool


@dataclass
class Select:
    items: list[SqlText]
    from_items: list[SqlText] = field(default_factory=list)
    where: SqlText | None = None
    tail: SqlText = field(default_factory=SqlText)  # GROUP BY and all that may follow it
    distinct: bool = False
    distinct_on: SqlText = field(default_factory=SqlText)


@dataclass
class Item:
    """A table, sub-select or function in FROM."""

    body: SqlText  # up to its alias
    alias: str | None
    columns: list[str]  # the names that its alias gives
    whole: SqlText


@dataclass
class Join:
    kind: str  # INNER, LEFT, RIGHT or FULL
    left: "Item | Join"
    right: "Item | Join"
    on: SqlText | None = None
    using: list[str] = field(default_factory=list)
    natural: bool = False


@dataclass
class SetOperation:
    kind: str  # UNION, INTERSECT or EXCEPT
    all: bool
    left: SqlText
    right: SqlText
    tail: SqlText  # ORDER BY and LIMIT


def cut_with(query: SqlText) -> tuple[list[CommonTable], SqlText, SqlText]:
    """The tables of a query's WITH clause, that clause's text, and the rest."""
    if query.key(0) != "WITH":
        return [], SqlText(), query
    tables, i = [], 2 if query.key(1) == "RECURSIVE" else 1
    while True:
        keyword = next(place for place in query.find("AS") if place > i)
        opening = next(place for place in query.find("(") if place > keyword)
        closing = query.closing(opening)
        tables.append(
            CommonTable(
                query.pieces[i].name,
                _names(query[i + 1 : keyword]),
                query[opening + 1 : closing],
                materialized=query.key(keyword + 1) == "MATERIALIZED",
            )
        )
        if query.key(closing + 1) in ("SEARCH", "CYCLE"):
            raise Unsupported("a recursive query has SEARCH or CYCLE")
        if query.key(closing + 1) != ",":
            return tables, query[: closing + 1], query[closing + 1 :]
        i = closing + 2


def cut_union_all(query: SqlText) -> list[SqlText]:
    """The branches of a query that is a UNION ALL and nothing more, or else the query."""
    unions = query.find("UNION")
    others = query.find("INTERSECT", "EXCEPT", "ORDER", "LIMIT", "OFFSET", "FETCH")
    if others or any(query.key(i + 1) != "ALL" for i in unions):
        return [query]
    first, *rest = query.cut(unions)
    return [first, *(branch[1:] for branch in rest)]


def cut_set_operation(query: SqlText) -> SetOperation | None:
    """At the operator that is applied last."""
    places = query.find("UNION", "EXCEPT") or query.find("INTERSECT")
    if not places:
        return None
    at = places[-1]
    start = at + 1 + (query.key(at + 1) in ("ALL", "DISTINCT"))
    end = min(query.find("ORDER", "LIMIT", "OFFSET", "FETCH"), default=len(query))
    every = query.key(at + 1) == "ALL"
    return SetOperation(query.key(at), every, query[:at], query[start:end], query[end:])


def cut_select(query: SqlText) -> Select | None:
    """The clauses of a single SELECT; None for VALUES and set operations."""
    if query.key(0) == "TABLE":
        query = SqlText.of("SELECT * FROM", query[1:])
    if query.key(0) != "SELECT" or query.find("UNION", "INTERSECT", "EXCEPT"):
        return None
    starts = [i for i in query.find(*_CLAUSES) if _starts_clause(query, i)]
    head, *bodies = query.cut(starts)
    if head.key(1) == "DISTINCT" and head.key(2) == "ON":
        end = head.closing(3)
        select = Select(cut_list(head[end + 1 :]), distinct_on=head[4:end])
    else:
        items = head[2 if head.key(1) in ("ALL", "DISTINCT") else 1 :]
        select = Select(cut_list(items), distinct=head.key(1) == "DISTINCT")
    for start, body in zip(starts, bodies, strict=True):
        if query.key(start) == "FROM":
            select.from_items = cut_list(body)
        elif query.key(start) == "WHERE":
            select.where = body
        else:
            select.tail = query[start:]
            break
    return select


def cut_list(text: SqlText) -> list[SqlText]:
    return text.cut(text.find(",")) if text else []


def cut_joins(text: SqlText) -> Item | Join:
    """One item of a FROM list, as a tree of joins."""
    tree, rest = _joined(text)
    if rest:
        raise Unsupported(f"the join is not understood at {rest.sql[:40]!r}")
    return tree


def conjuncts(condition: SqlText) -> list[SqlText]:
    condition = condition.unwrapped()
    if condition.find("OR"):
        return [condition]
    places, ranges = [], 0
    for i in condition.find("AND", "BETWEEN"):
        if condition.key(i) == "BETWEEN":
            ranges += 1
        elif ranges:
            ranges -= 1
        else:
            places.append(i)
    if not places:
        return [condition]
    return [each for part in condition.cut(places) for each in conjuncts(part)]


def equality(condition: SqlText) -> tuple[SqlText, SqlText] | None:
    """The two sides of a condition that is one plain `=`."""
    signs = condition.find("=")
    if len(signs) != 1 or condition.find(*_LOOSER_THAN_EQUALS):
        return None
    if any(piece.key == "COLLATE" for piece in condition.pieces):
        return None
    left, right = (side.unwrapped() for side in condition.cut(signs))
    if any(side.find(",") or side.key(0) == "ROW" for side in (left, right)):
        return None
    return left, right


def _starts_clause(query: SqlText, i: int) -> bool:
    if query.key(i) == "FROM" and query.key(i - 1) == "DISTINCT":
        return False
    return query.key(i - 1) not in ("AS", "WITHIN", "ROWS", "COLLATION")


def _joined(text: SqlText) -> tuple[Item | Join, SqlText]:
    """The joins that `text` starts with, and what follows them."""
    end = _next_join_word(text)
    tree, rest = _item(text[:end]), text[end:]
    while rest and rest.key(0) not in ("ON", "USING"):
        keyword = rest.find("JOIN")[0]
        words = {piece.key for piece in rest.pieces[:keyword]}
        kind = next((word for word in ("LEFT", "RIGHT", "FULL") if word in words), "INNER")
        rest = rest[keyword + 1 :]
        if words & {"NATURAL", "CROSS"}:
            end = _next_join_word(rest)
            tree = Join(kind, tree, _item(rest[:end]), natural="NATURAL" in words)
        else:
            right, rest = _joined(rest)
            end = 1 + _next_join_word(rest[1:])
            if rest.key(0) == "ON":
                tree = Join(kind, tree, right, on=rest[1:end])
            else:
                tree = Join(kind, tree, right, using=_names(rest[1:end]))
        rest = rest[end:]
    return tree, rest


def _next_join_word(text: SqlText) -> int:
    for i in text.find("JOIN", "ON", "USING", *_JOIN_WORDS):
        if text.key(i) not in ("LEFT", "RIGHT") or text.key(i + 1) != "(":
            return i
    return len(text)


def _item(text: SqlText) -> Item | Join:
    end = 1 if text.key(0) in ("LATERAL", "ONLY") else 0
    if text.key(end) == "ROWS" and text.key(end + 1) == "FROM":
        end += 2
    elif text.key(end) != "(":
        end += 1
        while text.key(end) == ".":
            end += 2
    if text.key(end) == "(":
        end = text.closing(end) + 1
    if text.key(0) == "(" and not text[:end].is_query:
        if end < len(text):
            raise Unsupported("a join has an alias of its own")
        return cut_joins(text[1:-1])
    end += 2 if text.key(end) == "WITH" else text.key(end) == "*"
    named = text[end + (text.key(end) == "AS") : min(text.find("TABLESAMPLE"), default=len(text))]
    alias = named.pieces[0].name if named and named.pieces[0].is_name else None
    return Item(text[:end], alias, _names(named[1:]), text)


def _names(text: SqlText) -> list[str]:
    """The names in `(a, b)`, or in `(a int, b text)`."""
    if text and text.closing(0) != len(text) - 1:
        raise Unsupported("a USING list has an alias of its own")
    return [column.pieces[0].name for column in cut_list(text[1:-1])]

"""Take a scalar expression apart: arithmetic, casts, calls, constants and subqueries.

Each `as_...` function returns a *view*, a small record of the parts, if the whole expression has
that form, and None otherwise. None of them looks through parentheses around the whole, so call
`unwrapped()` first to ignore those. The parts are slices of the user's own text, and can be spliced
into other SQL.

    as_arithmetic:  a * b - c                   ->  BinaryOperation(a * b, "-", c)
    as_cast:        (a + b)::float8             ->  Cast((a + b), "float8")
    as_call:        sum(x) FILTER (WHERE paid)  ->  Call("sum", [x], filter=paid)
    as_subquery:    EXISTS (SELECT FROM t)      ->  Subquery(SELECT FROM t, "EXISTS")
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from joinfit.planner.parse.text import SqlText
from joinfit.planner.parse.tokens import Tokens
from joinfit.sql.quoting import literal

_ARITHMETIC = ("+", "-", "*", "/")
_WORD_OPERATORS = (
    *("AND", "OR", "NOT", "IS", "ISNULL", "NOTNULL", "IN", "BETWEEN", "LIKE", "ILIKE", "SIMILAR"),
    *("OVERLAPS", "OPERATOR", "AT", "COLLATE", ","),
)
_BEFORE_SUBQUERY = ("EXISTS", "ARRAY", "IN", "ANY", "SOME", "ALL", "LATERAL")
# These keywords may stand before a parenthesis that holds no arguments.
_NOT_FUNCTIONS = (
    *_BEFORE_SUBQUERY,
    *("AND", "OR", "NOT", "BETWEEN", "DISTINCT", "FROM", "BY", "AS", "CASE", "WHEN", "THEN"),
    *("ELSE", "WHERE", "HAVING", "ON", "USING", "FILTER", "OVER", "GROUP"),
)


class BinaryOperation(NamedTuple):
    """An operator and its two operands. `left` is empty for a prefix such as the minus of `-x`."""

    left: SqlText
    operator: str
    right: SqlText


class Cast(NamedTuple):
    """A cast, written as `operand::type` or as `CAST(operand AS type)`."""

    operand: SqlText
    type_name: str  # as it is written, in lower case and with any modifiers


@dataclass(frozen=True)
class Call:
    """A call of a function, an aggregate or a window function."""

    name: str  # folded, as PostgreSQL folds an identifier
    schema: str | None
    arguments: list[SqlText]  # `count(*)` has the one argument `*`
    distinct: bool = False
    order: SqlText | None = None  # an aggregate's ORDER BY list, or that of its WITHIN GROUP
    filter: SqlText | None = None  # the condition of FILTER (WHERE ...)
    over: SqlText | None = None  # what follows OVER, which `windows.read_window` reads


class CallSite(NamedTuple):
    """A call, and the range of a text's tokens that it takes up."""

    call: Call
    start: int
    stop: int


class Subquery(NamedTuple):
    """A query in parentheses, inside an expression or in FROM.

    In bound text only the columns of the outer query are bound. So the subquery is correlated if
    `query.aliases` is not empty, and `clauses.cut_select(query)` gives the conditions that link it.
    """

    query: SqlText  # without its parentheses
    keyword: str | None  # EXISTS, ARRAY, IN, ANY, SOME, ALL or LATERAL, if one stands before it


def as_arithmetic(text: SqlText) -> BinaryOperation | None:
    """Split an expression of only +, -, * and / at the operator that is applied last."""
    tokens = Tokens.read(text)
    positions = tokens.operators()
    if not positions or tokens.find(*_WORD_OPERATORS):
        return None
    if any(tokens.key(i) not in _ARITHMETIC for i in positions):
        return None
    infix = [i for i in positions if i > 0 and i - 1 not in positions]
    additive = [i for i in infix if tokens.key(i) in ("+", "-")]
    last = max(additive or infix, default=0)
    return BinaryOperation(tokens[:last], tokens.key(last), tokens[last + 1 :])


def as_cast(text: SqlText) -> Cast | None:
    """Return the view of an expression whose last step is a cast."""
    tokens = Tokens.read(text)
    if tokens.operators() or tokens.find(*_WORD_OPERATORS):
        return None
    if casts := tokens.find("::"):
        return Cast(tokens[: casts[-1]], tokens[casts[-1] + 1 :].sql.lower())
    if tokens.key(0) == "CAST" and tokens.key(1) == "(" and tokens.closing(1) == len(tokens) - 1:
        inside = tokens[2:-1]
        keyword = inside.find("AS")[-1]
        return Cast(inside[:keyword], inside[keyword + 1 :].sql.lower())
    return None


def as_call(text: SqlText) -> Call | None:
    """Return the view of an expression that is one call and nothing more."""
    site = next(call_sites(text), None)
    return site.call if site and site.start == 0 and site.stop == len(text) else None


def leading_call(text: SqlText) -> Call | None:
    """Return the call that an expression starts with, whatever follows it."""
    site = next(call_sites(text), None)
    return site.call if site and site.start == 0 else None


def as_subquery(text: SqlText) -> Subquery | None:
    """Return the view of a text that is one query in parentheses, perhaps after its keyword."""
    tokens = Tokens.read(text)
    opening = 1 if tokens.key(0) in _BEFORE_SUBQUERY else 0
    if tokens.key(opening) != "(" or tokens.closing(opening) != len(tokens) - 1:
        return None
    return _subquery_at(tokens, opening)


def as_name(text: SqlText) -> str | None:
    """Return the identifier that a text is, folded as PostgreSQL folds it."""
    pieces = Tokens.read(text).pieces
    return pieces[0].name if len(pieces) == 1 and pieces[0].is_name else None


def as_string(text: SqlText) -> str | None:
    """Return the value of a string constant. Backslash escapes are left as they are written."""
    pieces = Tokens.read(text).pieces
    if len(pieces) != 1 or pieces[0].kind != "string":
        return None
    written = pieces[0].text
    if written.startswith("$"):
        tag_length = written.index("$", 1) + 1
        return written[tag_length:-tag_length]
    return written.lstrip("eE")[1:-1].replace("''", "'")


def is_untyped(text: SqlText) -> bool:
    """Say whether an expression is a string constant or NULL, whose type depends on its use."""
    return len(text) == 1 and (as_string(text) is not None or Tokens.read(text).key(0) == "NULL")


def is_row(text: SqlText) -> bool:
    """Say whether an expression builds a row, as `(a, b)` and `ROW(a)` do."""
    tokens = Tokens.read(text).unwrapped()
    return tokens.key(0) == "ROW" or bool(tokens.find(","))


def cut_argument(argument: SqlText) -> tuple[str | None, SqlText]:
    """Return the name and the value of an argument. The name is None if it is given by position."""
    tokens = Tokens.read(argument)
    if tokens.key(1) == "=>":
        return tokens.pieces[0].name, tokens[2:]
    if tokens.key(1) == ":" and tokens.key(2) == "=":
        return tokens.pieces[0].name, tokens[3:]
    return None, argument


def calls(text: SqlText) -> Iterator[Call]:
    """Yield every call in an expression, inner ones first, leaving out those of its subqueries."""
    tokens = Tokens.read(text)
    for opening, closing in tokens.brackets():
        inside = tokens[opening + 1 : closing]
        if not inside.is_query:
            yield from calls(inside)
        if site := _call_at(tokens, opening):
            yield site.call


def subqueries(text: SqlText) -> Iterator[Subquery]:
    """Yield the subqueries of an expression from left to right, but not those inside them."""
    tokens = Tokens.read(text)
    for opening, closing in tokens.brackets():
        if subquery := _subquery_at(tokens, opening):
            yield subquery
        else:
            yield from subqueries(tokens[opening + 1 : closing])


def call_sites(text: SqlText) -> Iterator[CallSite]:
    """Yield the calls that no bracket encloses, from left to right."""
    tokens = Tokens.read(text)
    for opening in tokens.find("("):
        if site := _call_at(tokens, opening):
            yield site


def search_calls(sql: str, name: str) -> Iterator[tuple[Call, int]]:
    """Yield each call of a function anywhere in a query, with the offset of its last parenthesis.

    Unlike the other views, this may be given SQL that PostgreSQL has not yet accepted.
    """
    tokens = Tokens.located(sql)
    for i, piece in enumerate(tokens.pieces):
        if not (piece.is_name and piece.name == name and tokens.key(i + 1) == "("):
            continue
        rest = tokens[i - 2 if tokens.key(i - 1) == "." else i :]
        closings = rest.find(")")
        if closings and (call := as_call(rest[: closings[0] + 1])):
            yield call, rest.pieces[closings[0]].start


def _subquery_at(tokens: Tokens, opening: int) -> Subquery | None:
    inside = tokens[opening + 1 : tokens.closing(opening)]
    if tokens.key(opening) != "(" or not inside.is_query:
        return None
    before = tokens.key(opening - 1)
    return Subquery(inside.unwrapped(query=True), before if before in _BEFORE_SUBQUERY else None)


def _call_at(tokens: Tokens, opening: int) -> CallSite | None:
    """Read the call whose arguments are in the bracket at `opening`, if they are a call's."""
    start = opening - 1
    if start < 0 or tokens.key(opening) != "(" or not tokens.pieces[start].is_name:
        return None
    if tokens.key(start) in _NOT_FUNCTIONS or tokens.key(start - 1) == "::":
        return None
    name, schema = tokens.pieces[start].name, None
    if tokens.key(start - 1) == ".":
        start -= 2
        schema = tokens.pieces[start].name

    stop = tokens.closing(opening) + 1
    inside = tokens[opening + 1 : stop - 1]
    distinct = inside.key(0) == "DISTINCT"
    if inside.key(0) in ("DISTINCT", "ALL"):
        inside = inside[1:]
    order = condition = over = None
    if tokens.key(opening - 1) == "EXTRACT":
        arguments = _extract_arguments(inside)
    elif sorting := inside.find("ORDER"):
        arguments, order = inside[: sorting[0]].items(), inside[sorting[0] + 2 :]
    else:
        arguments = inside.items()

    if tokens.key(stop) == "WITHIN":  # WITHIN GROUP (ORDER BY ...)
        closing = tokens.closing(stop + 2)
        order, stop = tokens[stop + 5 : closing], closing + 1
    if tokens.key(stop) == "FILTER":  # FILTER (WHERE ...)
        closing = tokens.closing(stop + 1)
        condition, stop = tokens[stop + 3 : closing], closing + 1
    if tokens.key(stop) == "OVER":
        last = tokens.closing(stop + 1) if tokens.key(stop + 1) == "(" else stop + 1
        over, stop = tokens[stop + 1 : last + 1], last + 1
    return CallSite(Call(name, schema, arguments, distinct, order, condition, over), start, stop)


def _extract_arguments(inside: Tokens) -> list[SqlText]:
    """Read `EXTRACT(dow FROM day)` as PostgreSQL does, with the arguments `'dow', day`."""
    field, *rest = inside.cut(inside.find("FROM")[:1])
    name = as_name(field)
    return [field if name is None else SqlText.of(literal(name)), *rest]

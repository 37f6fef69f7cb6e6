"""Typed views of a scalar expression: operators, casts, calls and constants.

Each `as_...` function returns a view if the whole expression has that form, and None otherwise.
It does not look through parentheses around the whole, so call `unwrapped()` first to ignore them.
The parts of a view are slices of the user's own text, and can be spliced into other SQL.

    as_arithmetic: a * b - c           ->  Binary(a * b, "-", c)
    as_comparison: o.day < l.cutoff    ->  Binary(o.day, "<", l.cutoff)
    as_cast:       (a + b)::float8     ->  Cast((a + b), "float8")
    as_call:       sum(x) FILTER (WHERE paid)  ->  Call("sum", [x], filter=paid)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from joinfit.planner.parse.clauses import cut_list
from joinfit.planner.parse.text import OPERATOR, SqlText
from joinfit.sql.quoting import literal

_ARITHMETIC = ("+", "-", "*", "/")
_COMPARISONS = ("=", "<>", "!=", "<", "<=", ">", ">=")
_LOOSER_THAN_IS = ("AND", "OR", "NOT")
_NOT_ONE_COMPARISON = ("ISNULL", "NOTNULL", "ANY", "SOME", "ALL")
_WORD_OPERATORS = (
    *("AND", "OR", "NOT", "IS", "ISNULL", "NOTNULL", "IN", "BETWEEN", "LIKE", "ILIKE", "SIMILAR"),
    *("OVERLAPS", "OPERATOR", "AT", "COLLATE", ","),
)
# These keywords may stand before a parenthesis that holds no arguments.
_NOT_FUNCTIONS = (
    *("AND", "OR", "NOT", "IN", "BETWEEN", "ANY", "SOME", "ALL", "DISTINCT", "FROM", "BY", "AS"),
    *("WHEN", "THEN", "ELSE", "WHERE", "HAVING", "ON", "USING", "FILTER", "OVER", "GROUP"),
)


class Binary(NamedTuple):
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
    """A call, and the slice of a text that it takes up. Only this package uses the positions."""

    call: Call
    start: int
    stop: int


def as_arithmetic(text: SqlText) -> Binary | None:
    """Split an expression of only +, -, * and / at the operator that is applied last."""
    places = _symbol_operators(text)
    if not places or text.find(*_WORD_OPERATORS):
        return None
    if any(text.key(i) not in _ARITHMETIC for i in places):
        return None
    infix = [i for i in places if i > 0 and i - 1 not in places]
    additive = [i for i in infix if text.key(i) in ("+", "-")]
    last = max(additive or infix, default=0)
    return Binary(text[:last], text.key(last), text[last + 1 :])


def as_comparison(text: SqlText) -> Binary | None:
    """Split a condition that is one comparison.

    The operator is =, <>, <, <=, >, >=, IS, IS NOT, IS DISTINCT FROM or IS NOT DISTINCT FROM.
    The right operand of IS and IS NOT is a word such as NULL or TRUE.
    """
    if text.find(*_NOT_ONE_COMPARISON):
        return None
    places = text.find("IS") or text.find(*_COMPARISONS)
    if len(places) != 1:
        return None
    start, stop = places[0], places[0] + 1
    if text.key(start) == "IS":
        while text.key(stop) in ("NOT", "DISTINCT", "FROM"):
            stop += 1
        if text.key(stop - 1) != "FROM" and stop != len(text) - 1:
            return None  # the test is only the first operand of something else
    if any(not start <= i < stop for i in text.find(*_LOOSER_THAN_IS)):
        return None
    operator = " ".join(text.key(i) for i in range(start, stop))
    return Binary(text[:start], "<>" if operator == "!=" else operator, text[stop:])


def as_negation(text: SqlText) -> SqlText | None:
    """Return the operand of a condition that is `NOT operand`."""
    if text.key(0) == "NOT" and not text.find("AND", "OR"):
        return text[1:]
    return None


def as_cast(text: SqlText) -> Cast | None:
    """Return the view of an expression whose last step is a cast."""
    if _symbol_operators(text) or text.find(*_WORD_OPERATORS):
        return None
    if casts := text.find("::"):
        return Cast(text[: casts[-1]], text[casts[-1] + 1 :].sql.lower())
    if text.key(0) == "CAST" and text.key(1) == "(" and text.closing(1) == len(text) - 1:
        inside = text[2:-1]
        keyword = inside.find("AS")[-1]
        return Cast(inside[:keyword], inside[keyword + 1 :].sql.lower())
    return None


def as_call(text: SqlText) -> Call | None:
    """Return the view of an expression that is one call and nothing more."""
    for call, start, stop in call_sites(text):
        if start == 0 and stop == len(text):
            return call
    return None


def as_string(text: SqlText) -> str | None:
    """Return the value of a string constant. Backslash escapes are left as they are written."""
    if len(text) != 1 or text.pieces[0].kind != "string":
        return None
    written = text.pieces[0].text
    if written.startswith("$"):
        tag_length = written.index("$", 1) + 1
        return written[tag_length:-tag_length]
    return written.lstrip("eE")[1:-1].replace("''", "'")


def calls(text: SqlText) -> Iterator[Call]:
    """Yield every call in an expression, inner ones first, leaving out those of its subqueries."""
    for opening in text.find("(", "[", "CASE"):
        inside = text[opening + 1 : text.closing(opening)]
        if not inside.is_query:
            yield from calls(inside)
        if site := _call_at(text, opening):
            yield site.call


def call_sites(text: SqlText) -> Iterator[CallSite]:
    """Yield the calls that no bracket encloses, from left to right."""
    for opening in text.find("("):
        if site := _call_at(text, opening):
            yield site


def _call_at(text: SqlText, opening: int) -> CallSite | None:
    """Read the call whose arguments are in the bracket at `opening`, if they are a call's."""
    start = opening - 1
    if start < 0 or text.key(opening) != "(" or not text.pieces[start].is_name:
        return None
    if text.key(start) in _NOT_FUNCTIONS or text.key(start - 1) == "::":
        return None
    name, schema = text.pieces[start].name, None
    if text.key(start - 1) == ".":
        start -= 2
        schema = text.pieces[start].name

    stop = text.closing(opening) + 1
    inside = text[opening + 1 : stop - 1]
    distinct = inside.key(0) == "DISTINCT"
    if inside.key(0) in ("DISTINCT", "ALL"):
        inside = inside[1:]
    order = condition = over = None
    if inside.is_query:
        arguments = [inside]
    elif text.key(opening - 1) == "EXTRACT":
        arguments = _extract_arguments(inside)
    elif sorting := inside.find("ORDER"):
        arguments, order = cut_list(inside[: sorting[0]]), inside[sorting[0] + 2 :]
    else:
        arguments = cut_list(inside)

    if text.key(stop) == "WITHIN":  # WITHIN GROUP (ORDER BY ...)
        closing = text.closing(stop + 2)
        order, stop = text[stop + 5 : closing], closing + 1
    if text.key(stop) == "FILTER":  # FILTER (WHERE ...)
        closing = text.closing(stop + 1)
        condition, stop = text[stop + 3 : closing], closing + 1
    if text.key(stop) == "OVER":
        last = text.closing(stop + 1) if text.key(stop + 1) == "(" else stop + 1
        over, stop = text[stop + 1 : last + 1], last + 1
    return CallSite(Call(name, schema, arguments, distinct, order, condition, over), start, stop)


def _extract_arguments(inside: SqlText) -> list[SqlText]:
    """Read `EXTRACT(dow FROM day)` as PostgreSQL does, with the arguments `'dow', day`."""
    field, *rest = inside.cut(inside.find("FROM")[:1])
    if field.pieces[0].is_name:
        field = SqlText.of(literal(field.pieces[0].name))
    return [field, *rest]


def _symbol_operators(text: SqlText) -> list[int]:
    return [i for i in text.top if OPERATOR.fullmatch(text.key(i))]

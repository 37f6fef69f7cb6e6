"""Take a condition apart into its conjuncts, or into the two sides of a comparison.

conjuncts:      a = b AND (c BETWEEN 1 AND 2 AND d)  ->  a = b;  c BETWEEN 1 AND 2;  d
as_comparison:  o.day < l.cutoff                     ->  BinaryOperation(o.day, "<", l.cutoff)
"""

from joinfit.planner.parse.expressions import BinaryOperation, is_row
from joinfit.planner.parse.text import SqlText
from joinfit.planner.parse.tokens import Tokens

_COMPARISONS = ("=", "<>", "!=", "<", "<=", ">", ">=")
_NOT_ONE_COMPARISON = ("AND", "OR", "ISNULL", "NOTNULL", "ANY", "SOME", "ALL")


def conjuncts(condition: SqlText) -> list[SqlText]:
    """List the conditions that AND joins, however they are nested, without their parentheses."""
    tokens = Tokens.read(condition).unwrapped()
    if is_disjunction(tokens):
        return [tokens]
    positions, open_ranges = [], 0
    for i in tokens.find("AND", "BETWEEN"):
        if tokens.key(i) == "BETWEEN":
            open_ranges += 1
        elif open_ranges:
            open_ranges -= 1
        else:
            positions.append(i)
    if not positions:
        return [tokens]
    return [conjunct for part in tokens.cut(positions) for conjunct in conjuncts(part)]


def is_disjunction(condition: SqlText) -> bool:
    """Say whether the operator that is applied last is OR."""
    return bool(Tokens.read(condition).find("OR"))


def as_negation(condition: SqlText) -> SqlText | None:
    """Return the operand of a condition that is `NOT operand`."""
    tokens = Tokens.read(condition)
    if tokens.key(0) == "NOT" and not tokens.find("AND", "OR"):
        return tokens[1:]
    return None


def as_comparison(condition: SqlText) -> BinaryOperation | None:
    """Split a condition that is one comparison.

    The operator is =, <>, <, <=, >, >=, IS, IS NOT, IS DISTINCT FROM or IS NOT DISTINCT FROM.
    The right operand of IS and IS NOT is a word such as NULL or TRUE.
    """
    tokens = Tokens.read(condition)
    positions = tokens.find("IS") or tokens.find(*_COMPARISONS)
    if len(positions) != 1 or tokens.find(*_NOT_ONE_COMPARISON):
        return None
    start, stop = positions[0], positions[0] + 1
    if tokens.key(start) == "IS":
        while tokens.key(stop) in ("NOT", "DISTINCT", "FROM"):
            stop += 1
        if tokens.key(stop - 1) != "FROM" and stop != len(tokens) - 1:
            return None  # the test is only the first operand of something else
    if any(not start <= i < stop for i in tokens.find("NOT")):
        return None
    operator = " ".join(tokens.key(i) for i in range(start, stop))
    return BinaryOperation(tokens[:start], "<>" if operator == "!=" else operator, tokens[stop:])


def equality(condition: SqlText) -> tuple[SqlText, SqlText] | None:
    """Return the two sides of `a = b`, without their parentheses, if they can be join keys.

    A row such as `(a, b)` cannot be, nor a side with COLLATE: their equality follows other rules.
    """
    comparison = as_comparison(condition)
    if comparison is None or comparison.operator != "=" or condition.has_collation:
        return None
    if is_row(comparison.left) or is_row(comparison.right):
        return None
    return comparison.left.unwrapped(), comparison.right.unwrapped()

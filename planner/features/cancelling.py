"""Find a number whose columns cancel, so that all that varies in it is rounding.

The values of `x * 0.1 * 10 - x` look just like a measurement in tiny units, but the expression
tells them apart. It is evaluated in exact fractions at two random points. A ratio of polynomials
that has the same value at both is constant, but for a negligible chance (Schwartz and Zippel).

    x * 0.1 * 10 - x   becomes   (x * 0.1 * 10 - x)::float8 * 0 + (0.0)::float8
"""

import re
from fractions import Fraction
from random import Random

from joinfit.planner.features.types import Types
from joinfit.planner.features.values import FLOATS
from joinfit.planner.parse.expressions import as_arithmetic, as_call, as_cast
from joinfit.planner.parse.text import SqlText, Stability

_FRACTIONAL = (*FLOATS, "numeric")
_FRACTIONAL_CASTS = ("float8", "float4", "float", "real", "double precision", "numeric", "decimal")
_LITERAL = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
_MAX_TOKENS = 200  # exact fractions grow with the expression, so a longer one is left as it is


def without_rounding(expression: SqlText, types: Types) -> SqlText | None:
    """Return an exact float8 for an expression whose columns cancel, or None for any other.

    The result is NULL, NaN or an error in the same rows as the expression.
    """
    if len(expression.references) == len(expression.columns) or len(expression) > _MAX_TOKENS:
        return None
    if expression.has_subquery or expression.stability >= Stability.UNREPEATABLE:
        return None
    first, second = _RandomPoint(seed=0), _RandomPoint(seed=1)
    try:
        exact = first.evaluate(expression)
        if exact != second.evaluate(expression):
            return None
        constant = float(exact)
    except (ZeroDivisionError, OverflowError):
        return None
    # A division of integers drops its remainder, so `i - i / 7 * 7` does vary.
    parts = [expression, *first.quotients]
    types.learn(parts)
    if any(types[part].type_name not in _FRACTIONAL for part in parts):
        return None
    return SqlText.of(expression.wrapped(), f"::float8 * 0 + ({constant!r})::float8")


class _RandomPoint:
    """A random value for each column, and for each other part that is not plain arithmetic."""

    def __init__(self, seed: int) -> None:
        self.quotients: list[SqlText] = []  # the divisions that were taken to be exact
        self._random = Random(seed)
        self._unknowns: dict[SqlText, Fraction] = {}

    def evaluate(self, text: SqlText) -> Fraction:
        """Return the exact value of an expression at this point."""
        text = text.unwrapped()
        arithmetic = as_arithmetic(text)
        if arithmetic is None:
            return self._operand(text)
        left = self.evaluate(arithmetic.left) if arithmetic.left else Fraction(0)
        right = self.evaluate(arithmetic.right)
        if arithmetic.operator == "+":
            return left + right
        if arithmetic.operator == "-":
            return left - right
        if arithmetic.operator == "*":
            return left * right
        self.quotients.append(text)
        return left / right

    def _operand(self, text: SqlText) -> Fraction:
        if _LITERAL.fullmatch(text.sql):
            return Fraction(text.sql)
        cast = as_cast(text)
        if cast and cast.type_name in _FRACTIONAL_CASTS:
            return self.evaluate(cast.operand)
        call = as_call(text)
        if call and call.name == "nullif":  # it gives its first argument or NULL
            return self.evaluate(call.arguments[0])
        return self._unknown(text)

    def _unknown(self, text: SqlText) -> Fraction:
        return self._unknowns.setdefault(text, Fraction(self._random.getrandbits(64)))

"""Writing a feature that spans relations as a sum of products, each factor on one relation."""

from collections.abc import Callable
from dataclasses import dataclass

from joinfit.planner.features.values import INTEGERS, NUMBERS, Types, Value
from joinfit.planner.parse.expressions import as_arithmetic, as_cast
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node

MAX_TERMS = 8

Term = list[SqlText]  # factors
Home = Callable[[SqlText], Node | None]  # the one node that an expression reads


@dataclass(frozen=True)
class SumOfProducts:
    """A feature as a sum of terms. It is NULL where any of its factors is."""

    column: int
    terms: list[list[int]]  # the slots of each term's factors, one for each relation
    presence: list[int]  # for each relation, a slot that is 1 where no factor there is NULL


def sum_of_products(expression: SqlText, home: Home, types: Types) -> list[Term] | None:
    """None unless float8 arithmetic on the terms gives the value that PostgreSQL would."""
    terms = _expand(expression, home, types)
    return terms if terms and len(terms) <= MAX_TERMS else None


def place_terms(slot: int, terms: list[Term], home: Home, first_free: int) -> SumOfProducts:
    """Give each relation its factors as numbers of its own, in the slots from `first_free` on."""
    homes = {factor: home(factor) for term in terms for factor in term}
    nodes = list(dict.fromkeys(homes[f] for f in homes if f.aliases))
    homes = {factor: node if factor.aliases else nodes[0] for factor, node in homes.items()}
    slots: dict[tuple[Node, SqlText], int] = {}

    def slot_of(node: Node, factors: Term) -> int:
        product = SqlText.join("*", (SqlText.of(f.wrapped(), "::float8") for f in factors))
        own = SqlText.join(",", (factor for factor in homes if homes[factor] is node))
        text = SqlText.of("CASE WHEN num_nulls(", own, ") = 0 THEN", product or "1::float8", "END")
        index = slots.setdefault((node, text), first_free + len(slots))
        node.numbers[index] = Value(text, "float8")
        return index

    located = [node for node in nodes if node is not None]
    presence = [slot_of(node, []) for node in located]
    factors = [[slot_of(n, [f for f in term if homes[f] is n]) for n in located] for term in terms]
    return SumOfProducts(slot, factors, presence)


def _expand(text: SqlText, home: Home, types: Types) -> list[Term] | None:
    text = text.unwrapped()
    kind = types[text].type_name
    if kind not in NUMBERS:
        return None
    if home(text) is not None:
        return [[text]]
    if kind == "float4":
        return None  # PostgreSQL rounds each row's value
    if cast := as_cast(text):
        exact = kind == "float8" or cast.type_name == "numeric"
        return _expand(cast.operand, home, types) if exact else None
    arithmetic = as_arithmetic(text)
    if arithmetic is None:
        return None
    left = _expand(arithmetic.left, home, types) if arithmetic.left else []
    right = _expand(arithmetic.right, home, types)
    if left is None or right is None:
        return None
    if arithmetic.operator == "+":
        return left + right
    if arithmetic.operator == "-":
        return left + [[SqlText.of("-1"), *term] for term in right]
    if arithmetic.operator == "/":
        if kind in INTEGERS or home(arithmetic.right) is None:
            return None
        right = [[SqlText.of("1 /", arithmetic.right.wrapped(), "::float8")]]
    return [a + b for a in left for b in right] if len(left) * len(right) <= MAX_TERMS else None

"""Write a feature that spans nodes as a sum of products, each of whose factors reads one node.

Over a many-to-many join of a and b, no node determines the value of `a.x * b.y + a.z`. But it is

    a.x * b.y  +  a.z * 1

and the sum of such a product over a key's rows is the product of the two nodes' sums for that key.
Each factor becomes an extra column of its node, and the engine multiplies them out.
"""

from collections.abc import Callable
from dataclasses import dataclass

from joinfit.planner.features.types import Types
from joinfit.planner.features.values import INTEGERS, NUMBERS, Value
from joinfit.planner.parse.expressions import as_arithmetic, as_cast
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node

MAX_TERMS = 8

Factors = list[SqlText]  # of one term
NodeFinder = Callable[[SqlText], Node | None]  # gives the one node that an expression reads, if any


@dataclass(frozen=True)
class SumOfProducts:
    """A feature as a sum of terms. It is NULL where any of its factors is."""

    column: int  # of the feature itself
    terms: list[list[int]]  # the columns of each term's factors, one for each node
    presence: list[int]  # for each node, a column that is 1 where none of its factors is NULL


def expand_products(
    expression: SqlText, only_node: NodeFinder, types: Types
) -> list[Factors] | None:
    """Return an expression's terms, if float8 arithmetic on them gives PostgreSQL's own value."""
    terms = _expand(expression, only_node, types)
    return terms if terms and len(terms) <= MAX_TERMS else None


def place_terms(
    column: int, terms: list[Factors], only_node: NodeFinder, first_free: int
) -> SumOfProducts:
    """Add each node's share of each term to its numbers, in the columns from `first_free` on.

    A node's *share* of a term is the product of the term's factors that it computes, or else 1.
    """
    factors = dict.fromkeys(factor for term in terms for factor in term)
    hosts = {factor: node for factor in factors if factor.aliases and (node := only_node(factor))}
    nodes = list(dict.fromkeys(hosts.values()))
    hosts = {factor: hosts.get(factor, nodes[0]) for factor in factors}  # constants go to the first
    columns: dict[tuple[Node, SqlText], int] = {}

    def add_share(node: Node, term: Factors) -> int:
        local = (SqlText.of(f.wrapped(), "::float8") for f in term if hosts[f] is node)
        product = SqlText.join("*", local) or "1::float8"
        needed = SqlText.join(",", (factor for factor in hosts if hosts[factor] is node))
        text = SqlText.of("CASE WHEN num_nulls(", needed, ") = 0 THEN", product, "END")
        share_column = columns.setdefault((node, text), first_free + len(columns))
        node.numbers[share_column] = Value(text, "float8")
        return share_column

    presence = [add_share(node, []) for node in nodes]
    shares = [[add_share(node, term) for node in nodes] for term in terms]
    return SumOfProducts(column, shares, presence)


def _expand(text: SqlText, only_node: NodeFinder, types: Types) -> list[Factors] | None:
    """Distribute multiplication over addition, until every factor reads one node."""
    text = text.unwrapped()
    type_name = types[text].type_name
    if type_name not in NUMBERS:
        return None
    if only_node(text) is not None:
        return [[text]]
    if type_name == "float4":
        return None  # PostgreSQL rounds each row's value
    if cast := as_cast(text):
        is_exact = type_name == "float8" or cast.type_name == "numeric"
        return _expand(cast.operand, only_node, types) if is_exact else None
    arithmetic = as_arithmetic(text)
    if arithmetic is None:
        return None
    left = _expand(arithmetic.left, only_node, types) if arithmetic.left else []
    right = _expand(arithmetic.right, only_node, types)
    if left is None or right is None:
        return None
    if arithmetic.operator == "+":
        return left + right
    if arithmetic.operator == "-":
        return left + [[SqlText.of("-1"), *term] for term in right]
    if arithmetic.operator == "/":
        # Division is multiplication by a reciprocal, unless it drops a remainder.
        if type_name in INTEGERS or only_node(arithmetic.right) is None:
            return None
        right = [[SqlText.of("1 /", arithmetic.right.wrapped(), "::float8")]]
    return [a + b for a in left for b in right] if len(left) * len(right) <= MAX_TERMS else None

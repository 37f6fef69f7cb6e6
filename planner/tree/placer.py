"""Give each filter, feature and split expression to the node of the join tree that computes it.

That node is the expression's *host*. A *number* is a numeric feature, or the label or the weight.
"""

from joinfit.planner.features.cancelling import without_rounding
from joinfit.planner.features.types import Types
from joinfit.planner.features.values import Value, as_level
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.join_graph import JoinGraph, why_not_a_join_key
from joinfit.planner.tree.lookups import host_with_lookups
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.node_facts import NodeFacts
from joinfit.planner.tree.products import SumOfProducts, expand_products, place_terms
from joinfit.planner.tree.sum_request import LABEL_COLUMN, SumRequest
from joinfit.sql.describe import Column

# Equal values of these kinds are also written alike, which 1.0 and 1.00 are not.
_DOMAINS_WITH_ONE_SPELLING = ("integer", "text", "date")
_QUOTED_LENGTH = 80  # characters of an expression that a note shows


class ExpressionPlacer:
    """Places expressions on the nodes of an ordered join graph, in the first way that works.

    1. An expression that reads one node is computed there.
    2. If one node's row determines a row of each of the others, that node looks them up.
    3. A number may be expanded into a sum of products, each of whose factors reads one node.
    4. Otherwise the nodes must be merged, and MergeNeeded is raised.
    """

    def __init__(self, graph: JoinGraph, root: Node, types: Types, facts: NodeFacts) -> None:
        self._graph = graph
        self._root = root
        self._types = types
        self._facts = facts
        self._products: list[SumOfProducts] = []

    def place(self, request: SumRequest) -> list[SumOfProducts]:
        """Place all the expressions, and return the numbers that became sums of products."""
        for condition in self._graph.spanning_filters:
            self._require_host(condition, why_not_a_join_key(condition)).filters.append(condition)
        for column, (selected, value) in request.numbers.items():
            if column == request.weight_column:
                host = self._require_host(selected)
                host.weight, host.numbers[column] = column, value
            elif constant := without_rounding(selected, self._types):
                self._place_number(column, constant, Value(constant, "float8"), request)
            else:
                self._place_number(column, selected, value, request)
        for category, (selected, result_column) in enumerate(request.categories):
            level = as_level(self._from_dimension(selected, result_column), result_column)
            self._require_host(level.text).categories[category] = level
        for bits in request.split_bits:
            host = self._require_host(bits)
            host.split_bits.append(bits)
            host.fold_count = request.fold_count
        self._mark_nullable_label()
        return self._products

    def _only_node(self, text: SqlText) -> Node | None:
        """Return the one node that an expression reads. A constant belongs to the root."""
        nodes = self._graph.nodes_of(text.aliases) or [self._root]
        return nodes[0] if len(nodes) == 1 else None

    def _find_host(self, text: SqlText) -> Node | None:
        """Return a node that can compute an expression, and add the lookups that it needs."""
        if node := self._only_node(text):
            return node
        needed = self._graph.nodes_of(text.aliases)
        return host_with_lookups(needed, self._graph.nodes, self._facts.is_unique)

    def _require_host(self, text: SqlText, reason: str | None = None) -> Node:
        if host := self._find_host(text):
            return host
        reason = reason or f"{text.sql[:_QUOTED_LENGTH]} needs columns from each"
        raise self._graph.merge(self._graph.nodes_of(text.aliases), reason)

    def _place_number(
        self, column: int, selected: SqlText, value: Value, request: SumRequest
    ) -> None:
        if request.may_expand_products and self._find_host(selected) is None:
            terms = expand_products(selected, self._only_node, self._types)
            if terms is not None:
                placed = [used for node in self._graph.nodes for used in node.numbers]
                first_free = max([*request.numbers, *placed]) + 1
                self._products.append(place_terms(column, terms, self._only_node, first_free))
                return
        self._require_host(selected).numbers[column] = value

    def _from_dimension(self, selected: SqlText, column: Column) -> SqlText:
        """Read a category that is a join key from the table that has each key once, if any does."""
        variables = [
            variable
            for node in self._graph.nodes
            for variable, key in node.keys.items()
            if key.original == selected and key.domain in _DOMAINS_WITH_ONE_SPELLING
        ]
        for variable in variables:
            for node in self._graph.nodes:
                if node.key != (variable,) or node.outer or not node.unique_on(node.key):
                    continue
                equivalent = node.keys[variable].original
                if equivalent and self._types[equivalent].type_oid == column.type_oid:
                    return equivalent
        return selected

    def _mark_nullable_label(self) -> None:
        """Tell each node which of its numbers, by being NULL, leaves a row with no label."""
        columns = [LABEL_COLUMN]
        for product in self._products:
            if product.column == LABEL_COLUMN:
                columns = product.presence
        for node in self._graph.nodes:
            for column in columns:
                if column in node.numbers and node.may_be_null(node.numbers[column]):
                    node.label = column

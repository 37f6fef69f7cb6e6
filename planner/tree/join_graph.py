"""Build the join graph of a query: its nodes, and the join variables that its equalities define.

A *source* is a part of FROM that is not taken apart, usually one table, and a *node* is one source
or several that PostgreSQL joins. A *join variable* is a set of expressions that the query makes
equal: `s.item = i.item AND i.item = p.item` defines one variable, which three nodes have.
"""

from collections.abc import Collection, Iterable
from itertools import count

from joinfit.planner.bind.query import Query, Source, all_of
from joinfit.planner.disjoint import DisjointSets
from joinfit.planner.features.join_keys import JoinKey, join_keys
from joinfit.planner.features.types import Types
from joinfit.planner.parse.conditions import equality
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node

# Both sides of a LEFT JOIN that has no equality get this key, so that every pair of rows matches.
_CONSTANT_KEY = JoinKey(SqlText.of("0"), "int4", "integer", None)


class MergeNeeded(Exception):
    """Raised when some sources cannot be summed apart, so that PostgreSQL must join them."""

    def __init__(self, sources: list[Source], reason: str, multiplies_rows: bool) -> None:
        self.sources = sources
        self.reason = reason
        self.multiplies_rows = multiplies_rows  # their join is known to be many-to-many


class JoinGraph:
    """A node for each group of a query's sources, with its filters and join keys.

    Building one raises MergeNeeded if an outer join or a LATERAL item does not suit the groups.
    """

    def __init__(self, query: Query, groups: Iterable[list[Source]], types: Types) -> None:
        self._query = query
        self._types = types
        self._variable_numbers = count()
        self.nodes = [Node(group) for group in groups]
        # The filters that read several nodes, and are not equalities of keys.
        self.spanning_filters: list[SqlText] = []
        self._add_filters(query.filters)
        for node in self.nodes:
            for source in node.sources:
                self._check_lateral(node, source)
                if source.on is not None:
                    self._add_outer_join(node, source, source.on)

    def nodes_of(self, aliases: Collection[str]) -> list[Node]:
        """List the nodes that hold any of these relations."""
        return [node for node in self.nodes if not node.aliases.isdisjoint(aliases)]

    def merge(
        self, nodes: Collection[Node], reason: str, multiplies_rows: bool = False
    ) -> MergeNeeded:
        """Return the exception that asks for these nodes to be merged.

        The nodes on the shortest paths between them are merged too, to avoid a cross product.
        """
        first, *others = nodes
        previous: dict[Node, Node | None] = {first: None}
        queue = [first]
        for node in queue:
            for neighbour in self.nodes:
                if neighbour not in previous and node.shared_variables(neighbour):
                    previous[neighbour] = node
                    queue.append(neighbour)
        merged = {first}
        step: Node | None
        for step in others:
            while step is not None:
                merged.add(step)
                step = previous.get(step)
        sources = [source for node in merged for source in node.sources]
        return MergeNeeded(sources, reason, multiplies_rows)

    def _add_filters(self, filters: list[SqlText]) -> None:
        """Give each filter to its node, and make a variable of each set of equal keys."""
        equal_keys = DisjointSets[JoinKey]()
        for condition in filters:
            nodes = self.nodes_of(condition.aliases) or self.nodes[:1]
            if len(nodes) == 1:
                nodes[0].filters.append(condition)
            elif keys := self._join_keys(condition):
                equal_keys.merge(*keys)
            else:
                self.spanning_filters.append(condition)
        for key_set in equal_keys.subsets():
            variable = next(self._variable_numbers)
            for key in sorted(key_set, key=lambda key: key.text.sql):
                [node] = self.nodes_of(key.text.aliases)
                first = node.keys.setdefault(variable, key)
                if first is not key:  # the node has the variable twice, which is a filter on it
                    node.filters.append(SqlText.of(first.text.wrapped(), "=", key.text.wrapped()))

    def _join_keys(
        self, condition: SqlText, left: Node | None = None
    ) -> tuple[JoinKey, JoinKey] | None:
        """Return the keys of an equality whose sides read one node each, with `left`'s first."""
        sides = equality(condition)
        if sides is None or any(len(self.nodes_of(side.aliases)) != 1 for side in sides):
            return None
        if left is not None and self.nodes_of(sides[0].aliases) != [left]:
            return join_keys(sides[1], sides[0], self._types)
        return join_keys(*sides, self._types)

    def _check_lateral(self, node: Node, source: Source) -> None:
        if not source.text.aliases <= node.aliases:
            nodes = self.nodes_of(source.text.aliases | node.aliases)
            raise self.merge(nodes, f"{source.relations[0].alias} is LATERAL")

    def _add_outer_join(self, node: Node, source: Source, on: list[SqlText]) -> None:
        """Give a LEFT JOIN variables of its own, which link its padded node to its anchor.

        The *anchor* is the node on the left whose columns the ON condition reads.
        """
        other_aliases = (all_of(on).aliases | source.text.aliases) - source.aliases
        anchors = self.nodes_of(other_aliases or self._query.sources[0].aliases)
        name = source.relations[0].alias
        if len(node.sources) > 1:
            if anchors != [node]:
                raise self.merge({node, *anchors}, f"the LEFT JOIN of {name} must come first")
            return
        if len(anchors) > 1:
            raise self.merge(anchors, f"the LEFT JOIN of {name} reads them all")

        [anchor] = anchors
        key_pairs, anchor_conditions = [], []
        for condition in on:
            if condition.aliases <= node.aliases:
                node.match.append(condition)
            elif condition.aliases <= anchor.aliases:
                anchor_conditions.append(condition)
            elif keys := self._join_keys(condition, left=anchor):
                key_pairs.append(keys)
            else:
                raise self.merge([anchor, node], why_not_a_join_key(condition))
        key_pairs = key_pairs or [(_CONSTANT_KEY, _CONSTANT_KEY)]
        if anchor_conditions:
            # A row of the anchor that fails these is kept, but its NULL key matches nothing.
            key, padded_key = key_pairs[0]
            guarded = SqlText.of("CASE WHEN", all_of(anchor_conditions), "THEN", key.text, "END")
            key_pairs[0] = (JoinKey(guarded, key.carrier, key.domain, None), padded_key)

        node.anchor = anchor
        for pair in key_pairs:
            variable = next(self._variable_numbers)
            anchor.keys[variable], node.keys[variable] = pair
            node.outer_key += (variable,)


def equality_sides(query: Query) -> list[SqlText]:
    """List every expression of a query that may turn out to be a join key."""
    conditions = [*query.filters, *(on for source in query.sources for on in source.on or ())]
    pairs = filter(None, map(equality, conditions))
    return [side for a, b in pairs if a.aliases and b.aliases - a.aliases for side in (a, b)]


def why_not_a_join_key(condition: SqlText) -> str:
    """Say, for `explain`, why a condition on several relations defines no join variable."""
    sides = equality(condition)
    if sides and all(len(side.aliases) == 1 for side in sides):
        return f"only PostgreSQL can compare the keys in {condition.sql}"
    return f"{condition.sql} is not an equality between two tables"

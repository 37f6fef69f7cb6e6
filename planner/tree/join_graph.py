"""The join graph: nodes, and the variables that their equalities define."""

from collections.abc import Callable, Collection, Iterable
from itertools import count

from joinfit.planner.bind.query import Query, Source, all_of
from joinfit.planner.disjoint import DisjointSets
from joinfit.planner.features.values import Key, Types
from joinfit.planner.parse.conditions import equality
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node

_ALWAYS = Key(SqlText.of("0"), "int4", "integer", None)


class Merge(Exception):
    """These sources cannot be summed over apart, and PostgreSQL must join them."""

    def __init__(self, sources: Iterable[Source], reason: str) -> None:
        self.sources = list(sources)
        self.reason = reason


class JoinGraph:
    """The graph of a query whose sources are grouped into nodes. Building it may raise Merge."""

    def __init__(self, query: Query, groups: Iterable[list[Source]], types: Types) -> None:
        self._query = query
        self._types = types
        self._variables = count()
        self.nodes = [Node(group) for group in groups]
        self.spanning: list[
            SqlText
        ] = []  # filters on several nodes that are not equalities of keys
        self._add_filters(query.filters)
        for node in self.nodes:
            for source in node.sources:
                self._check_lateral(node, source)
                if source.on is not None:
                    self._add_outer_join(node, source, source.on)

    def nodes_of(self, aliases: Collection[str]) -> list[Node]:
        return [node for node in self.nodes if not node.aliases.isdisjoint(aliases)]

    def merge(self, nodes: Collection[Node], reason: str) -> Merge:
        """Join these nodes, by way of those between them, so that no cross product is formed."""
        first, *others = nodes
        came_from: dict[Node, Node | None] = {first: None}
        frontier = [first]
        for node in frontier:
            for other in self.nodes:
                if other not in came_from and node.keys.keys() & other.keys.keys():
                    came_from[other] = node
                    frontier.append(other)
        joined = {first}
        step: Node | None
        for step in others:
            while step is not None:
                joined.add(step)
                step = came_from.get(step)
        return Merge((source for node in joined for source in node.sources), reason)

    def _add_filters(self, filters: list[SqlText]) -> None:
        equal = DisjointSets[Key]()
        for condition in filters:
            nodes = self.nodes_of(condition.aliases) or self.nodes[:1]
            if len(nodes) == 1:
                nodes[0].filters.append(condition)
            elif keys := self._keys(condition, lambda a, b: len(a) == len(b) == 1):
                equal.merge(*keys)
            else:
                self.spanning.append(condition)
        for subset in equal.subsets():
            variable = next(self._variables)
            for key in sorted(subset, key=lambda key: key.text.sql):
                [node] = self.nodes_of(key.text.aliases)
                if (first := node.keys.setdefault(variable, key)) is not key:
                    node.filters.append(SqlText.of(first.text.wrapped(), "=", key.text.wrapped()))

    def _keys(
        self, condition: SqlText, fits: Callable[[list[Node], list[Node]], bool]
    ) -> tuple[Key, Key] | None:
        if sides := equality(condition):
            for a, b in (sides, sides[::-1]):
                if fits(self.nodes_of(a.aliases), self.nodes_of(b.aliases)):
                    return self._types.keys(a, b)
        return None

    def _check_lateral(self, node: Node, source: Source) -> None:
        if not source.text.aliases <= node.aliases:
            nodes = self.nodes_of(source.text.aliases | node.aliases)
            raise self.merge(nodes, f"{source.relations[0].alias} is LATERAL")

    def _add_outer_join(self, node: Node, source: Source, on: list[SqlText]) -> None:
        read = all_of(on).aliases | source.text.aliases
        anchors = self.nodes_of(read - source.aliases or self._query.sources[0].aliases)
        name = source.relations[0].alias
        if len(node.sources) > 1:
            if anchors != [node]:
                raise self.merge({node, *anchors}, f"{name} is padded before it is joined")
            return
        if len(anchors) > 1:
            raise self.merge(anchors, f"the LEFT JOIN of {name} reads them all")
        [anchor] = anchors
        pairs, guards = [], []
        for condition in on:
            if condition.aliases <= node.aliases:
                node.match.append(condition)
            elif condition.aliases <= anchor.aliases:
                guards.append(condition)
            elif keys := self._keys(condition, lambda a, b: a == [anchor] and b == [node]):
                pairs.append(keys)
            else:
                raise self.merge([anchor, node], unfactorisable(condition))
        (first, own), *rest = pairs or [(_ALWAYS, _ALWAYS)]
        if guards:
            guarded = SqlText.of("CASE WHEN", all_of(guards), "THEN", first.text, "END")
            first = Key(guarded, first.carrier, first.domain, None)
        node.anchor = anchor
        for keys in ((first, own), *rest):
            variable = next(self._variables)
            anchor.keys[variable], node.keys[variable] = keys
            node.outer_key += (variable,)


def equality_sides(query: Query) -> list[SqlText]:
    """Every expression that may turn out to be a join key."""
    conditions = [*query.filters, *(c for source in query.sources for c in source.on or ())]
    pairs = filter(None, map(equality, conditions))
    return [side for a, b in pairs if a.aliases and b.aliases - a.aliases for side in (a, b)]


def unfactorisable(condition: SqlText) -> str:
    if (sides := equality(condition)) and all(len(side.aliases) == 1 for side in sides):
        return f"only PostgreSQL can compare the keys in {condition.sql}"
    return f"{condition.sql} is not an equality between two relations"

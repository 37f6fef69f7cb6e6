"""From one flat query to a join tree whose nodes hold its features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from joinfit.errors import LimitError
from joinfit.planner.bind.query import Query, Source
from joinfit.planner.disjoint import DisjointSets
from joinfit.planner.distributed.locate import ALL_PRUNED
from joinfit.planner.features import values
from joinfit.planner.features.cancelling import without_rounding
from joinfit.planner.features.values import Types, Value
from joinfit.planner.holdout.split import Dependence
from joinfit.planner.parse.conditions import equality
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical.profile import Profile
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.planner.tree.join_graph import JoinGraph, Merge, equality_sides, unfactorisable
from joinfit.planner.tree.join_tree import root_tree
from joinfit.planner.tree.lookups import host_with_lookups
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.products import SumOfProducts, place_terms, sum_of_products
from joinfit.sql.describe import Column

_MAX_LISTED = 2e9  # rows
_LARGE_REFERENCE = 100_000  # rows


@dataclass(frozen=True)
class SumRequest:
    """What to sum over a query's rows."""

    numbers: Mapping[int, tuple[SqlText, Value]]  # by slot, as selected and as converted
    weight: int | None  # the slot of its reciprocal
    categories: Sequence[tuple[SqlText, Column]]
    split_bits: Sequence[SqlText]
    parts: int  # that those bits cut the rows into
    memory_limit: int
    products: bool  # whether a feature may be expanded into a sum of products
    grouping: bool  # whether a node may be grouped, if it is too large to hold
    summed: bool  # PostgreSQL may sum the root


@dataclass
class JoinTree:
    root: Node
    products: list[SumOfProducts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was not factorised, and why
    profiles: dict[Node, Profile] = field(default_factory=dict)
    hashed: list[list[SqlText]] = field(default_factory=list)  # the keys that rows are split by
    ordered: bool = False  # the parts of the split follow one another in some order
    dependence: Dependence = Dependence.NONE
    copies: Sequence[str] = ()  # the columns by which the data showed copies of the label
    window_order: str | None = None  # the rows at the end of this order are held out
    query: Query = field(default_factory=Query)
    split_bits: Sequence[SqlText] = ()

    @property
    def gathered(self) -> str | None:
        """Why the root's rows come from its shards to the coordinator, if they do."""
        reasons = (source.gathered for source in self.root.sources)
        return next((each for each in reasons if each and each != ALL_PRUNED), None)


def factorise(
    query: Query, request: SumRequest, types: Types, server: ServerProbes, flat: str | None = None
) -> JoinTree:
    """Merge only the relations that must be. `flat` is a reason to merge them all."""
    _simplify_outer_joins(query)
    types.learn(equality_sides(query))
    groups = DisjointSets(query.sources)
    notes = [f"{_names([s])} is one relation, as {s.reason}" for s in query.sources if s.reason]
    builder = _Builder(request, types, server)
    merge = Merge(query.sources, flat) if flat and len(query.sources) > 1 else None
    while True:
        if merge is not None:
            assert len({groups[source] for source in merge.sources}) > 1, merge.reason
            for source in merge.sources:
                groups.merge(merge.sources[0], source)
            joined = [s for s in query.sources if groups.connected(s, merge.sources[0])]
            notes.append(f"{_names(joined)} are joined by PostgreSQL, as {merge.reason}")
        try:
            tree = builder.build(JoinGraph(query, groups.subsets(), types))
        except Merge as needed:
            merge = needed
        else:
            tree.notes[:0] = notes
            return tree


def _simplify_outer_joins(query: Query) -> None:
    """A LEFT JOIN is an inner join if a later equality refuses its padded rows."""
    for source in reversed(query.sources):
        sides = [side for condition in query.filters for side in equality(condition) or ()]
        if source.on is not None and any(s.column and s.aliases <= source.aliases for s in sides):
            query.filters += source.on
            source.on = None


def _names(sources: list[Source]) -> str:
    *others, last = (relation.alias for source in sources for relation in source.relations)
    return f"{', '.join(others)} and {last}" if others else last


class _Builder:
    """Tries one grouping of the sources after another, and asks the server nothing twice."""

    def __init__(self, request: SumRequest, types: Types, server: ServerProbes) -> None:
        self._request = request
        self._types = types
        self._server = server
        self._estimates: dict[str, float] = {}
        self._most: dict[frozenset[str], float] = {}  # rows of a node that looked up a dimension
        self._uniques: dict[str, bool] = {}
        self._multiplied: str | None = None  # why PostgreSQL is to list a many-to-many join

    def build(self, graph: JoinGraph) -> JoinTree:
        self._graph = graph
        self._estimate(graph.nodes)
        if self._multiplied and max(node.rows for node in graph.nodes) > _MAX_LISTED:
            raise LimitError(f"{self._multiplied}, and its join is too large to list: raise it")
        self._tree = tree = JoinTree(root_tree(graph, self._server))
        for condition in graph.spanning:
            self._host(condition, unfactorisable(condition)).filters.append(condition)
        for slot, (selected, value) in self._request.numbers.items():
            exact = without_rounding(selected, self._types)
            if exact is None or slot == self._request.weight:
                self._place_number(slot, selected, value)
            else:
                self._place_number(slot, exact, Value(exact, "float8"))
        for feature, (selected, column) in enumerate(self._request.categories):
            value = values.as_level(self._in_dimension(selected, column), column)
            self._host(value.text).categories[feature] = value
        for bits in self._request.split_bits:
            host = self._host(bits)
            host.split_bits.append(bits)
            host.cells = self._request.parts
        self._mark_unlabelled()
        self._join_on_workers()
        self._check_memory()
        return tree

    def _estimate(self, nodes: list[Node]) -> None:
        queries = {node: node.select(SqlText()).sql for node in nodes}
        fresh = [query for query in queries.values() if query not in self._estimates]
        self._estimates |= zip(fresh, self._server.estimate_rows(fresh), strict=True)
        for node, query in queries.items():
            counted = (source.partitions.rows for source in node.sources if source.partitions)
            node.rows = max(counted, default=0) or self._estimates[query]
            node.rows = min(node.rows, self._most.get(node.aliases, node.rows))

    def _home(self, text: SqlText) -> Node | None:
        nodes = self._graph.nodes_of(text.aliases) or [self._tree.root]
        return nodes[0] if len(nodes) == 1 else None

    def _determining(self, text: SqlText) -> Node | None:
        nodes = self._graph.nodes_of(text.aliases)
        return self._home(text) or host_with_lookups(nodes, self._graph.nodes, self._is_unique)

    def _host(self, text: SqlText, reason: str | None = None) -> Node:
        if (host := self._determining(text)) is None:
            nodes = self._graph.nodes_of(text.aliases)
            raise self._graph.merge(nodes, reason or f"{text.sql[:80]} spans them")
        return host

    def _is_unique(self, node: Node, variables: tuple[int, ...]) -> bool:
        if node.unique_on(variables):
            return True
        keys = node.key_list(variables)
        own = [condition for condition in node.conditions if condition.aliases <= node.aliases]
        rows = Node(node.sources, own, lookups=node.lookups).select(keys).sql
        places = ", ".join(str(i + 1) for i in range(len(variables)))
        query = f"SELECT NOT EXISTS ({rows} GROUP BY {places} HAVING count(*) > 1)"
        if query not in self._uniques:
            [(self._uniques[query],)] = summarise_samples(self._server, [query])
        return self._uniques[query]

    def _place_number(self, slot: int, selected: SqlText, value: Value) -> None:
        if slot == self._request.weight:
            self._host(selected).weight = slot
        elif self._determining(selected) is None and self._request.products:
            terms = sum_of_products(selected, self._home, self._types)
            if terms is not None:
                taken = (s for node in self._graph.nodes for s in node.numbers)
                free = max([*self._request.numbers, *taken]) + 1
                self._tree.products.append(place_terms(slot, terms, self._home, free))
                return
        self._host(selected).numbers[slot] = value

    def _in_dimension(self, selected: SqlText, column: Column) -> SqlText:
        """A category that is a join key is read from the table that has each key once."""
        nodes = self._graph.nodes
        for node in nodes:
            for variable, key in node.keys.items():
                if key.original != selected or key.domain not in ("integer", "text", "date"):
                    continue
                for other in nodes:
                    same = other.keys[variable].original if other.key == (variable,) else None
                    fits = same and self._types[same].type_oid == column.type_oid
                    if same and fits and not other.outer and other.unique_on(other.key):
                        return same
        return selected

    def _mark_unlabelled(self) -> None:
        product = next((p for p in self._tree.products if p.column == 0), None)
        for node in self._graph.nodes:
            for slot in product.presence if product else [0]:
                if slot in node.numbers and node.may_be_null(node.numbers[slot]):
                    node.label = slot

    def _join_on_workers(self) -> None:
        """Citus's workers have a reference table, whose message every shard would be sent."""
        root = self._tree.root
        if (
            not self._request.summed
            or root.once
            or not any(s.stored and s.stored.distributed_by for s in root.sources)
        ):
            return
        for child in root.children:
            table = child.sources[0].stored
            sent = child.rows * len(child.values) * root.shards
            large = child.rows > _LARGE_REFERENCE and sent > root.rows
            if (
                table
                and table.reference
                and large
                and not child.once
                and child.unique_on(child.key)
            ):
                self._most[root.aliases | child.aliases] = root.rows
                raise self._graph.merge([root, child], f"every worker has {child.name}")

    def _check_memory(self) -> None:
        """A dimension is held by the client, unless it is too large for that.

        Any other large node is grouped instead, as joining it would multiply its parent's rows.
        """
        below = {node: parent for parent in self._graph.nodes for node in parent.children}
        excess = sum(node.bytes for node in below) - self._request.memory_limit / 2
        for node in sorted(below, key=lambda node: -node.bytes):
            if excess <= 0:
                return
            reason = f"{node.name} would not fit in memory_limit"
            if node.is_summary or (node.key and not node.once and self._is_unique(node, node.key)):
                raise self._graph.merge([below[node], node], reason)
            if not self._request.grouping:
                self._multiplied = reason
                raise self._graph.merge([below[node], node], reason)
            node.oversized = True
            excess -= node.bytes

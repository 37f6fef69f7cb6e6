"""A node of the join tree: one relation, or several that PostgreSQL joins.

A *source* is a part of FROM that is not taken apart, usually one table. A *variable* is a set of
expressions that the join makes equal. A node sends its parent a *message*: the sums over its
subtree, for each value of the variables that the two share. A LEFT JOIN *pads* its right side with
NULLs where nothing matches.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from joinfit.planner.bind.query import Query, Source, all_of, from_clause
from joinfit.planner.features.join_keys import JoinKey
from joinfit.planner.features.values import Value
from joinfit.planner.parse.expressions import as_cast
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.tree.variable_order import VariableOrder

BYTES_PER_VALUE = 32  # in the client: as read, as decoded, and in the message that is made of it

_JSONB_OID = 3802


@dataclass(eq=False)
class Node:
    """Some sources, their filters, and the keys and features that are computed from their rows.

    A node's place in the tree, which is its `key` and `children`, is read from its variable order.
    A node that is made only to write a SELECT has no order, and no place.
    """

    sources: list[Source]
    filters: list[SqlText] = field(default_factory=list)
    keys: dict[int, JoinKey] = field(default_factory=dict)  # by the number of the join variable
    order: VariableOrder = field(init=False, repr=False)
    rows: float = 0.0  # as estimated
    oversized: bool = False  # the client could not hold its rows

    # These are set on the padded side of a LEFT JOIN, whose `filters` apply after the padding.
    anchor: "Node | None" = None  # the side that is kept
    match: list[SqlText] = field(default_factory=list)  # the conditions of ON that read only it
    outer_key: tuple[int, ...] = ()  # the variables of the equalities of ON

    # What the node computes. A "column" is a position among the model's numeric features.
    numbers: dict[int, Value] = field(default_factory=dict)  # by column
    categories: dict[int, Value] = field(default_factory=dict)  # by the category's number
    split_bits: list[SqlText] = field(default_factory=list)
    fold_count: int = 1  # how many folds its `split_bits` cut its rows into
    label: int | None = None  # the column that is NULL in a row with no label
    weight: int | None = None  # the column of the sample weight's reciprocal
    lookups: list[Source] = field(default_factory=list)  # joined for expressions that span nodes

    # Semi-joins, which drop only rows that the join would drop.
    semi_joins: list[SqlText] = field(default_factory=list)
    reduced_by: list["Node"] = field(default_factory=list)  # the nodes that those read
    key_scans: int = 0  # how often planning has scanned it, to filter a child by its keys

    @cached_property
    def key(self) -> tuple[int, ...]:
        """The variables that it shares with its parent, by which its message is indexed."""
        return self.order.key(self)

    @cached_property
    def children(self) -> list["Node"]:
        """The nodes that send their messages to it, in the order of the query's FROM."""
        return self.order.children(self)

    def walk(self) -> Iterator["Node"]:
        """Yield its subtree, parents first. The nodes are eliminated in the reverse order."""
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def aliases(self) -> frozenset[str]:
        """The aliases of its relations."""
        return frozenset(alias for source in self.sources for alias in source.aliases)

    @cached_property
    def name(self) -> str:
        """The node's name in messages to the user, such as `sales + items`."""
        return " + ".join(r.alias for source in self.sources for r in source.relations)

    @property
    def outer(self) -> bool:
        """Whether the node is the padded side of a LEFT JOIN."""
        return self.anchor is not None

    @property
    def is_summary(self) -> bool:
        """Whether its rows are aggregates already."""
        return len(self.sources) == 1 and self.sources[0].summary is not None

    @property
    def shards(self) -> int:
        """The number of parts of it that other servers can sum. It is 0 for a local node."""
        return max(source.shards for source in self.sources)

    @property
    def bytes(self) -> float:
        """The memory that the client is expected to need to hold its rows."""
        return self.rows * (1 + len(self.values)) * BYTES_PER_VALUE

    @property
    def conditions(self) -> list[SqlText]:
        """The conditions of the WHERE clause that selects its rows."""
        return (self.match if self.outer else self.filters) + self.semi_joins

    @property
    def values(self) -> list[Value]:
        """The node's keys, numbers and categories."""
        return [*self.keys.values(), *self.numbers.values(), *self.categories.values()]

    @property
    def expressions(self) -> list[SqlText]:
        """Everything that is computed for each of its rows."""
        conditions = [*self.filters, *self.match, *self.semi_joins]
        return [*conditions, *self.split_bits, *(value.text for value in self.values)]

    @property
    def texts(self) -> list[SqlText]:
        """The node's FROM clause and its expressions."""
        return [from_clause(self.sources + self.lookups), *self.expressions]

    @property
    def stability(self) -> Stability:
        """How far the node can be trusted to give the same rows if it is evaluated again."""
        return max(text.stability for text in self.texts)

    @property
    def once(self) -> bool:
        """Whether the node is too costly or too unstable to be evaluated in several statements."""
        return self.stability >= Stability.EXPENSIVE

    def select(self, items: SqlText, *more_conditions: SqlText) -> SqlText:
        """Write a SELECT of `items` over its rows."""
        select = SqlText.of("SELECT", items, "FROM", from_clause(self.sources + self.lookups))
        conditions = [*self.conditions, *more_conditions]
        return SqlText.of(select, "WHERE", all_of(conditions)) if conditions else select

    def key_list(self, variables: tuple[int, ...]) -> SqlText:
        """Write its expressions for these variables, with commas between them."""
        return SqlText.join(",", (self.keys[variable].text for variable in variables))

    def shared_variables(self, other: "Node") -> tuple[int, ...]:
        """Return the variables that both nodes have."""
        return tuple(sorted(self.keys.keys() & other.keys.keys()))

    def join_conditions(self, other: "Node", variables: tuple[int, ...]) -> list[SqlText]:
        """Write the equalities that join it to another node on these variables."""
        return [
            SqlText.of(self.keys[variable].text.wrapped(), "=", other.keys[variable].text.wrapped())
            for variable in variables
        ]

    def unique_on(self, variables: tuple[int, ...]) -> bool:
        """Say whether a constraint proves that no two of its rows agree on these variables."""
        table = self.sources[0].stored if len(self.sources) == 1 else None
        originals = (self.keys[variable].original for variable in variables)
        columns = {text.column[1] for text in originals if text and text.column}
        return table is not None and any(key <= columns for key in table.unique_keys)

    def is_distributed_by(self, text: SqlText) -> bool:
        """Say whether an expression is the column by which Citus shards one of its tables."""
        return any(
            text.column == (source.relations[0].alias, source.stored.distributed_by)
            for source in self.sources
            if source.stored
        )

    def may_be_null(self, value: Value) -> bool:
        """Say whether a value may be NULL. Only a NOT NULL column, or a cast of one, may not."""
        cast = as_cast(value.text)
        column = (cast.operand if cast else value.text).column
        if column is None:
            return True
        alias, name = column
        for source in self.sources:
            for relation in source.relations:
                if relation.alias == alias and relation.table:
                    if cast and relation.table.columns.get(name) == _JSONB_OID:
                        return True  # PostgreSQL 18 casts a JSON null to NULL
                    return relation.nullable or name not in relation.table.not_null
        return True


def smallest_node_for(query: Query, value: SqlText) -> Node:
    """Return a node of the one source that gives a value, or else of the whole join."""
    enough = [s for s in query.sources if (value.aliases | s.text.aliases) <= s.aliases]
    node = Node(enough[:1] or query.sources)
    node.filters = [condition for condition in query.filters if condition.aliases <= node.aliases]
    return node

"""A node of the join tree: one relation, or several that PostgreSQL joins."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from joinfit.planner.bind.query import Source, all_of, from_clause
from joinfit.planner.features.values import Key, Value
from joinfit.planner.parse.expressions import as_cast
from joinfit.planner.parse.text import SqlText, Stability

BYTES_PER_VALUE = 32  # in the client: as read, as decoded, and in the message that is made of it

_JSONB_OID = 3802


@dataclass(eq=False)
class Node:
    sources: list[Source]
    filters: list[SqlText] = field(default_factory=list)
    keys: dict[int, Key] = field(default_factory=dict)  # by join variable
    rows: float = 0.0  # as estimated
    oversized: bool = False  # the client could not hold them

    # Of the padded side of a LEFT JOIN. Its `filters` apply after padding.
    anchor: "Node | None" = None  # the side that is kept
    match: list[SqlText] = field(default_factory=list)  # the conditions of ON that are on it alone
    outer_key: tuple[int, ...] = ()

    key: tuple[int, ...] = ()  # the variables that it shares with its parent
    children: list["Node"] = field(default_factory=list)

    lookups: list[Source] = field(default_factory=list)  # read for expressions that span relations
    reducers: list[SqlText] = field(
        default_factory=list
    )  # semi-joins, which drop only dangling rows
    reduced_by: list["Node"] = field(default_factory=list)  # the nodes that those read
    listings: int = 0  # passes that list its keys, to reduce a child by
    numbers: dict[int, Value] = field(default_factory=dict)  # by slot
    categories: dict[int, Value] = field(default_factory=dict)  # by feature
    split_bits: list[SqlText] = field(default_factory=list)
    label: int | None = None  # the slot that is NULL in a row with no label
    weight: int | None = None  # the slot of the sample weight's reciprocal
    cells: int = 1  # that its rows are expected to fall in

    @cached_property
    def aliases(self) -> frozenset[str]:
        return frozenset(alias for source in self.sources for alias in source.aliases)

    @cached_property
    def name(self) -> str:
        return " + ".join(r.alias for source in self.sources for r in source.relations)

    @property
    def outer(self) -> bool:
        return self.anchor is not None

    @property
    def is_summary(self) -> bool:
        """Its rows are aggregates already."""
        return len(self.sources) == 1 and self.sources[0].summary is not None

    @property
    def shards(self) -> int:
        return max(source.shards for source in self.sources)

    @property
    def bytes(self) -> float:
        values = 1 + len(self.values)
        return self.rows * values * BYTES_PER_VALUE

    @property
    def conditions(self) -> list[SqlText]:
        """What its own rows must satisfy."""
        return (self.match if self.outer else self.filters) + self.reducers

    @property
    def values(self) -> list[Value]:
        return [*self.keys.values(), *self.numbers.values(), *self.categories.values()]

    @property
    def expressions(self) -> list[SqlText]:
        conditions = [*self.filters, *self.match, *self.reducers]
        return [*conditions, *self.split_bits, *(value.text for value in self.values)]

    @property
    def texts(self) -> list[SqlText]:
        return [from_clause(self.sources + self.lookups), *self.expressions]

    @property
    def stability(self) -> Stability:
        return max(text.stability for text in self.texts)

    @property
    def once(self) -> bool:
        """It is evaluated in one statement only."""
        return self.stability >= Stability.EXPENSIVE

    def walk(self) -> Iterator["Node"]:
        """Its subtree, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()

    def select(self, items: SqlText, *more: SqlText) -> SqlText:
        """A query over its own rows."""
        source = SqlText.of("SELECT", items, "FROM", from_clause(self.sources + self.lookups))
        conditions = [*self.conditions, *more]
        return SqlText.of(source, "WHERE", all_of(conditions)) if conditions else source

    def key_list(self, variables: tuple[int, ...]) -> SqlText:
        return SqlText.join(",", (self.keys[variable].text for variable in variables))

    def unique_on(self, variables: tuple[int, ...]) -> bool:
        """Whether a constraint proves that no two of its rows agree on these variables."""
        table = self.sources[0].stored if len(self.sources) == 1 else None
        originals = (self.keys[variable].original for variable in variables)
        columns = {text.column[1] for text in originals if text and text.column}
        return table is not None and any(key <= columns for key in table.unique_keys)

    def is_distributed_by(self, text: SqlText) -> bool:
        tables = ((source.relations[0].alias, source.stored) for source in self.sources)
        return any(
            table and text.column == (alias, table.distributed_by) for alias, table in tables
        )

    def may_be_null(self, value: Value) -> bool:
        cast = as_cast(value.text)
        column = (cast.operand if cast else value.text).column
        for source in self.sources:
            for relation in source.relations:
                if column and column[0] == relation.alias and relation.table:
                    if cast and relation.table.columns.get(column[1]) == _JSONB_OID:
                        return True  # PostgreSQL 18 casts a JSON null to NULL
                    return relation.nullable or column[1] not in relation.table.not_null
        return True

"""The planner's model of a query whose names are bound: sources, filters and outputs.

    SELECT y, price FROM sales s JOIN items i USING (item) LEFT JOIN rain r ON r.day = s.day

has the sources `s`, `i` and `r`, of which the last has the condition `"r"."day" = "s"."day"`. Its
one filter is `"s"."item" = "i"."item"`, and its outputs are `"s"."y"` and `"i"."price"`.

An outer join *pads* a relation when it puts NULLs in its place, because nothing matched.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from joinfit.planner.bind.context import Definition
from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.parse.conditions import is_disjunction
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.sql.catalog import TableInfo
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier
from joinfit.sql.shards import Member

STORED_KINDS = ("r", "p", "m")  # pg_class.relkind: ordinary, partitioned, and materialised view


class Summary(StrEnum):
    """How a SELECT makes one row of several. Each value completes "the query ..."."""

    GROUPS = "aggregates"
    DISTINCT = "has DISTINCT"
    DISTINCT_ON = "has DISTINCT ON"


@dataclass(frozen=True)
class Partitions:
    """The parts of a foreign table that a query reads, each of which may be read by itself."""

    members: Sequence[Member]
    rows: int
    columns: Mapping[str, Column]


class Subselect(NamedTuple):
    """The query behind a relation that was not inlined, with what is needed to flatten it later."""

    definition: Definition
    definitions: Definitions


@dataclass(frozen=True, eq=False)
class Relation:
    """A table, view, sub-select or function in FROM."""

    alias: str  # unique in the whole query
    columns: tuple[str, ...]
    table: TableInfo | None = None  # None for a sub-select or function, or with renamed columns
    nullable: bool = False  # whether an outer join may pad it with NULLs
    text: SqlText = field(default_factory=SqlText)  # as it was first written in FROM
    subselect: Subselect | None = None

    @property
    def title(self) -> str:
        """The name to show to the user."""
        return self.table.name if self.table else self.alias

    @property
    def is_lateral(self) -> bool:
        """Whether the relation reads the columns of other relations."""
        return bool(self.text.aliases)

    def column(self, name: str) -> SqlText:
        """Return a bound reference to one of its columns."""
        return SqlText.reference(f"{identifier(self.alias)}.{identifier(name)}", (self.alias, name))


@dataclass(eq=False)
class Source:
    """A part of FROM that the planner does not take apart, joined to the sources before it.

    It is one relation, except for a FULL JOIN or a join on the padded side of an outer join.
    """

    text: SqlText  # as it stands in FROM
    relations: tuple[Relation, ...]
    on: list[SqlText] | None = None  # the conditions of its LEFT JOIN; None for an inner join
    reason: str | None = None  # why it is not taken apart, unless it is a plain table
    summary: Summary | None = None
    partitions: Partitions | None = None  # set for a foreign table that its shards can sum
    gathered: str | None = None  # why a foreign table's rows are fetched from its shards instead
    inner_on: Sequence[SqlText] = ()  # if the source is itself a join, that join's conditions

    @property
    def aliases(self) -> frozenset[str]:
        """The aliases of its relations."""
        return frozenset(relation.alias for relation in self.relations)

    @property
    def stored(self) -> TableInfo | None:
        """The local table whose pages hold its rows, if it is no more than that table."""
        table = self.relations[0].table
        if table is None or len(self.relations) > 1 or self.reason is not None:
            return None
        return table if table.kind in STORED_KINDS and not table.remote else None

    @property
    def shards(self) -> int:
        """How many parts of the source other servers can sum."""
        if self.partitions:
            return len(self.partitions.members)
        return self.stored.shards if self.stored else 0


@dataclass
class Query:
    """A flat SELECT. Its rows are those of the join of its sources that pass its filters."""

    sources: list[Source] = field(default_factory=list)
    filters: list[SqlText] = field(default_factory=list)
    outputs: list[SqlText] = field(default_factory=list)
    indivisible: str | None = None  # why the join must be evaluated whole, as a window needs
    summary: str | None = None  # why its rows are not those of its join
    head: SqlText = field(default_factory=SqlText)  # the DISTINCT ON of an indivisible query
    tail: SqlText = field(default_factory=SqlText)  # its GROUP BY, and all that may follow it
    described: dict[SqlText, Column] = field(default_factory=dict)  # types that are known so far

    @property
    def relations(self) -> dict[str, Relation]:
        """The query's relations by their aliases, in the order of FROM."""
        return {r.alias: r for source in self.sources for r in source.relations}

    @property
    def texts(self) -> list[SqlText]:
        """The query's sources, their conditions, its filters and its outputs."""
        joins = [text for source in self.sources for text in (source.text, *(source.on or ()))]
        return [*joins, *self.filters, *self.outputs]

    def source_of(self, relation: Relation) -> Source:
        """Return the source that holds a relation."""
        [source] = (source for source in self.sources if relation.alias in source.aliases)
        return source

    def select(self, items: Sequence[SqlText]) -> SqlText:
        """Write the query as SQL, with these items as its select list."""
        head = SqlText.of("SELECT", self.head, SqlText.join(",", items))
        body = SqlText.of("FROM", from_clause(self.sources), "WHERE", all_of(self.filters))
        return SqlText.of(head, body, self.tail)


def from_clause(sources: Sequence[Source]) -> SqlText:
    """Write the sources joined in order. The first is taken as it is, whatever its join."""
    if len(sources) == 1:
        return sources[0].text
    parts: list[str | SqlText] = [sources[0].text]
    for source in sources[1:]:
        if source.on is None:
            parts += ["CROSS JOIN", source.text]
        else:
            parts += ["LEFT JOIN", source.text, "ON", all_of(source.on)]
    return SqlText.of(*parts)


def all_of(conditions: Iterable[SqlText]) -> SqlText:
    """Join conditions with AND. With no conditions the result is `true`."""
    operands = [text.wrapped() if is_disjunction(text) else text for text in conditions]
    return SqlText.join("AND", operands) or SqlText.of("true")


def one_relation(
    select: SqlText, width: int, reason: str, hidden: int = 0, subselect: Subselect | None = None
) -> Query:
    """Make a query whose only source is `select`, which is evaluated once and as it is written.

    `select` gives the `width` outputs, and then `hidden` more columns. All are named c0, c1, ...
    """
    names = tuple(f"c{i}" for i in range(width + hidden))
    text = SqlText.of("(", select.unbound(), f") q ({', '.join(names)})")
    text = text.marked(Stability.UNREPEATABLE)
    relation = Relation("q", names[:width], text=text, subselect=subselect)
    source = Source(text, (relation,), reason=reason)
    return Query([source], outputs=[relation.column(name) for name in relation.columns])

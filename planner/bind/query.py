"""A SELECT with its names resolved: sources, conditions and outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from joinfit.planner.parse.text import Piece, SqlText, Stability
from joinfit.sql.catalog import Table
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier
from joinfit.sql.shards import Member

if TYPE_CHECKING:
    from joinfit.planner.bind.definitions import Inside


class Summary(StrEnum):
    """How a SELECT makes one row of several."""

    GROUPS = "aggregates"
    DISTINCT = "has DISTINCT"
    DISTINCT_ON = "has DISTINCT ON"


@dataclass(frozen=True)
class Partitions:
    """The parts of a foreign table that a query reads, each of which may be read by itself."""

    members: Sequence[Member]
    rows: int
    columns: Mapping[str, Column]


@dataclass(frozen=True, eq=False)
class Relation:
    """Anything in FROM that has an alias."""

    alias: str  # unique in the whole query
    columns: tuple[str, ...]
    table: Table | None = None  # unless it is a sub-select or function, or its columns are renamed
    nullable: bool = False  # an outer join may pad it
    text: SqlText = field(default_factory=SqlText)  # as it was first written in FROM
    inside: "Inside | None" = None  # of a sub-select or view

    @property
    def title(self) -> str:
        return self.table.name if self.table else self.alias

    def column(self, name: str) -> SqlText:
        sql = f"{identifier(self.alias)}.{identifier(name)}"
        return SqlText([Piece(sql, "", "column", column=(self.alias, name))])


@dataclass(eq=False)
class Source:
    """What the planner takes as one relation, and joins to those before it."""

    text: SqlText  # as it stands in FROM
    relations: tuple[Relation, ...]
    on: list[SqlText] | None = None  # of its LEFT JOIN; None for an inner join
    reason: str | None = None  # why it is not taken apart
    summary: Summary | None = None
    partitions: Partitions | None = None  # of a foreign table
    gathered: str | None = None  # why a foreign table's rows come to the coordinator

    @property
    def aliases(self) -> frozenset[str]:
        return frozenset(relation.alias for relation in self.relations)

    @property
    def stored(self) -> Table | None:
        """The table whose pages hold its rows, if it is no more than that."""
        table = self.relations[0].table
        plain = table and table.kind in "rpm" and not table.remote and self.reason is None
        return table if plain and len(self.relations) == 1 else None

    @property
    def shards(self) -> int:
        """How many parts of it other servers can sum."""
        if self.partitions:
            return len(self.partitions.members)
        return self.stored.shards if self.stored else 0


@dataclass
class Query:
    """The bag of rows of its sources' join that pass its filters."""

    sources: list[Source] = field(default_factory=list)
    filters: list[SqlText] = field(default_factory=list)
    outputs: list[SqlText] = field(default_factory=list)
    # What applies to the joined rows as a whole, so that they must be taken as one relation.
    indivisible: str | None = None
    summary: str | None = None  # why its rows are not those of its join
    head: SqlText = field(default_factory=SqlText)  # DISTINCT ON
    tail: SqlText = field(default_factory=SqlText)
    described: dict[SqlText, Column] = field(default_factory=dict)  # as PostgreSQL has typed them

    @property
    def relations(self) -> dict[str, Relation]:
        return {r.alias: r for source in self.sources for r in source.relations}

    @property
    def texts(self) -> list[SqlText]:
        """Every expression in it."""
        joins = [text for source in self.sources for text in (source.text, *(source.on or ()))]
        return [*joins, *self.filters, *self.outputs]

    def select(self, items: Sequence[SqlText]) -> SqlText:
        head = SqlText.of(
            "SELECT", self.head, SqlText.join(",", items), "FROM", from_clause(self.sources)
        )
        return SqlText.of(head, "WHERE", all_of(self.filters), self.tail)


def from_clause(sources: Sequence[Source]) -> SqlText:
    """The sources joined in order. The first is taken as it is, whatever its join."""
    parts: list[str | SqlText] = [sources[0].text]
    for source in sources[1:]:
        if source.on is None:
            parts += ["CROSS JOIN", source.text]
        else:
            parts += ["LEFT JOIN", source.text, "ON", all_of(source.on)]
    return SqlText.of(*parts)


def all_of(conditions: Iterable[SqlText]) -> SqlText:
    parts = [c.wrapped() if c.find("OR") else c for c in conditions]
    return SqlText.join("AND", parts) or SqlText.of("true")


def one_relation(
    select: SqlText, width: int, reason: str, hidden: int = 0, inside: "Inside | None" = None
) -> Query:
    """A query that is evaluated once, as it is written. `hidden` columns follow its outputs."""
    names = tuple(f"c{i}" for i in range(width + hidden))
    text = SqlText.of("(", enclosed(select), f") q ({', '.join(names)})")
    relation = Relation(
        "q", names[:width], text=marked(text, Stability.UNREPEATABLE), inside=inside
    )
    source = Source(relation.text, (relation,), reason=reason)
    return Query([source], outputs=[relation.column(name) for name in relation.columns])


def enclosed(select: SqlText) -> SqlText:
    """A whole query, whose columns mean nothing to the one around it."""
    return SqlText(piece._replace(column=None) for piece in select.pieces)


def marked(text: SqlText, stability: Stability) -> SqlText:
    """`text`, known to be no more stable than this."""
    first = text.pieces[0]
    return SqlText([first._replace(stability=max(first.stability, stability)), *text.pieces[1:]])

"""What the table names in a query stand for: tables, views and WITH queries."""

from copy import copy
from dataclasses import dataclass, field, replace
from itertools import count

from sqlglot import exp

from joinfit.planner.bind.query import marked
from joinfit.planner.bind.scope import Scope, TableBinder, bind
from joinfit.planner.parse import clauses
from joinfit.planner.parse.clauses import CommonTable, Item
from joinfit.planner.parse.names import Names
from joinfit.planner.parse.text import SqlText, Stability, Unsupported
from joinfit.planner.probes import ServerProbes
from joinfit.sql.catalog import Table
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier

_LONG_QUERY = 100_000  # characters, from which parsing takes far longer than a round trip
# A WITH query is written out for each use, so a chain of them can double in size at each link.
_MOST_EXPANSIONS = 5000


@dataclass(frozen=True)
class Context:
    """A place in a query or view, with the WITH queries whose clauses have been taken off."""

    names: Names
    # By the offset of its name: a WITH query, and the place where it was defined.
    common: dict[int, tuple[CommonTable, "Context"]] = field(default_factory=dict)

    def enter(self, query: SqlText) -> tuple["Context", SqlText]:
        """The place inside a query, and its text without the WITH clause."""
        tables, clause, body = clauses.cut_with(query.unwrapped(query=True))
        context = self
        starts = [2 if clause.key(1) == "RECURSIVE" else 1, *(i + 1 for i in clause.find(","))]
        for table, start in zip(tables, starts, strict=False):
            place = context
            if clause.key(1) == "RECURSIVE":
                whole = SqlText.of(clause, f"SELECT * FROM {identifier(table.name)}")
                table, place = CommonTable(table.name, [], whole, materialized=True), self
            defined = {clause.pieces[start].start: (table, place)}
            context = replace(context, common=context.common | defined)
        return context.enter(body) if body.key(0) == "(" and len(body.top) == 2 else (context, body)


@dataclass(frozen=True)
class Inside:
    """The query that a relation stands for."""

    definitions: "Definitions"
    text: SqlText
    context: Context
    materialized: bool = False
    guarded: bool = False  # it may be studied, but only the view may be read

    @property
    def recursive(self) -> bool:
        """Whether it stands for a query of a WITH RECURSIVE clause."""
        return self.materialized and self.text.key(1) == "RECURSIVE"

    def member(self) -> "Inside":
        """That query as it is written, in which its own name stands for all its rows."""
        name = self.text.pieces[-1].name
        body = next(table.body for table in clauses.cut_with(self.text)[0] if table.name == name)
        return Inside(self.definitions, body, self.context.enter(self.text)[0])

    def entered(self) -> "Inside":
        if self.recursive:
            raise Unsupported("it is recursive")
        context, body = self.context.enter(self.text)
        return replace(self, text=body, context=context)


def described(sql: str, server: ServerProbes) -> tuple[list[Column], Names | None]:
    """A query's columns. If it can be parsed, its names are looked up in the same round trip."""
    if len(sql) > _LONG_QUERY:  # PostgreSQL is the quicker to refuse what is past its own limits
        return server.describe(sql), None
    try:
        names = Names(sql, server)
        wanted = names.wanted()
    except Exception:  # it may be no SQL at all, which is for PostgreSQL to say
        return server.describe(sql), None
    return server.describe_and_look_up(sql, *wanted), names


class Definitions:
    """A query with the views that it reads, and theirs in turn."""

    def __init__(self, sql: str, server: ServerProbes, known: Names | None = None) -> None:
        """`known` are the query's own names, if `described` has looked them up."""
        self.server = server
        self.top = known or Names(sql, server)
        self._views: dict[str, Names | None] = {}
        self._evaluated: set[tuple[Names, int]] = set()
        self._expansions = count(1)
        fresh = [self.top]
        while fresh:
            tables, functions = zip(*(names.wanted() for names in fresh), strict=True)
            if fresh != [known]:
                server.look_up(set().union(*tables), set().union(*functions))
            fresh = []
            for table in server.tables.values():
                definition = table.definition or table.windowed_definition
                if definition is not None and definition not in self._views:
                    view = self._views[definition] = self._parsed(definition)
                    fresh += [view] if view else []

    def table(self, item: Item, context: Context) -> Table | None:
        """The table or view that a FROM item names."""
        node = _named(item, context)
        if node is None or context.names.common_table(node):
            return None
        return self._stored(node, context)

    def of(self, item: Item, context: Context) -> tuple[CommonTable, Context] | None:
        """The query that a FROM item stands for, if the planner may look into it."""
        if item.body.key(0) == "(":
            return CommonTable("unnamed_subquery", [], item.body, materialized=False), context
        if (node := _named(item, context)) is None:
            return None
        if cte := context.names.common_table(node):
            return context.common[cte.args["alias"].this.meta["start"]]
        table = self._stored(node, context)
        view = self._views[table.definition] if table.definition else None
        if view is None or not self._transparent(table, view):
            return None
        return CommonTable(table.name, list(table.columns), view.text, False), Context(view)

    def inside(self, item: Item, context: Context) -> Inside | None:
        if definition := self.of(item, context):
            return Inside(self, definition[0].body, definition[1], definition[0].materialized)
        table = self.table(item, context)
        view = self._views[table.definition] if table and table.definition else None
        return Inside(self, view.text, Context(view), guarded=True) if view else None

    def made_by(self, table: Table | None) -> Inside | None:
        """Return the query behind a materialised view, if its labels may come from a window."""
        definition = table.windowed_definition if table else None
        view = self._views[definition] if definition else None
        return Inside(self, view.text, Context(view), guarded=True) if view else None

    def as_source(self, item: Item, context: Context) -> tuple[SqlText, list[str]]:
        """A FROM item up to its alias, fit to stand alone, and the names given to its columns."""
        node = _named(item, context)
        if node is None:
            is_select = item.body.key(0) == "("
            return self.expand(item.body, context) if is_select else item.body, item.columns
        if context.names.common_table(node) is None:
            return self.expand(item.body, context), item.columns
        definition = self.of(item, context)
        assert definition is not None
        given = item.columns + definition[0].columns[len(item.columns) :]
        return self._common_table(*definition, repeated=False, counted=True), given

    def uncounted(self) -> "Definitions":
        """For writing again what has been counted."""
        fresh = copy(self)
        fresh._evaluated = set()
        return fresh

    def count_use(self, table: CommonTable, context: Context) -> None:
        """Each use of a WITH query is evaluated anew, so all must give the same rows."""
        if self.expand(table.body, context, counted=False).stability >= Stability.UNREPEATABLE:
            place = (context.names, table.body.pieces[0].start)
            if place in self._evaluated:
                raise Unsupported(f"{table.name} is used twice, and may differ between evaluations")
            self._evaluated.add(place)

    def expand(self, text: SqlText, context: Context, counted: bool = True) -> SqlText:
        """A query that needs none of the WITH clauses that have been taken off."""
        return bind(text, Scope(), context.names, self.binder(context, False, counted))

    def binder(self, context: Context, repeated: bool, counted: bool = True) -> TableBinder:
        """`repeated`: the text may be evaluated for each row."""

        def bind_table(text: SqlText, i: int) -> tuple[SqlText, int]:
            node = context.names.tables[text.pieces[i].start]
            length = 2 * len(node.parts) - 1
            name = text[i : i + length]
            cte = context.names.common_table(node)
            if cte is None:
                return marked(name, self._stability(self._stored(node, context))), length
            definition = context.common.get(cte.args["alias"].this.meta["start"])
            if definition is None:
                return name, length
            table = definition[0]
            if any(piece.key == "WITH" for piece in text.pieces[:i]):
                raise Unsupported(f"{table.name} is used under another WITH clause")
            nested = repeated or sum(piece.key == "SELECT" for piece in text.pieces[:i]) > 1
            body = self._common_table(*definition, nested, counted)
            if table.columns:
                names = ", ".join(map(identifier, table.columns))
                body = SqlText.of("(SELECT * FROM", body, f"renamed ({names}))")
            return body if node.alias else SqlText.of(body, "AS", name), length

        return bind_table

    def _common_table(
        self, table: CommonTable, context: Context, repeated: bool, counted: bool
    ) -> SqlText:
        if next(self._expansions) > _MOST_EXPANSIONS:
            raise Unsupported("its WITH queries use each other too many times")
        body = self.expand(table.body, context, counted)
        if counted:
            self.count_use(table, context)
        if not (table.materialized or (repeated and body.stability >= Stability.EXPENSIVE)):
            return SqlText.of("(", body, ")")
        # Its volatility is no longer for each row of the query around it.
        pieces = (
            p._replace(stability=min(p.stability, Stability.UNREPEATABLE)) for p in body.pieces
        )
        once = SqlText.of("(WITH once AS MATERIALIZED (", SqlText(pieces), ") SELECT * FROM once)")
        return marked(once, Stability.EXPENSIVE)

    def _stored(self, node: exp.Table, context: Context) -> Table:
        name = context.names.table_name(node)
        if name not in self.server.tables:
            raise Unsupported(f"{name} was taken for a table, and is none")
        return self.server.tables[name]

    def _parsed(self, definition: str) -> Names | None:
        try:
            return Names(definition.rstrip("; \n"), self.server)
        except Unsupported:
            return None

    def _read_by(self, view: Names) -> list[Table]:
        nodes = [node for node in view.tables.values() if view.common_table(node) is None]
        return [self._stored(node, Context(view)) for node in nodes]

    def _transparent(self, table: Table, view: Names) -> bool:
        """Whether this role sees the same rows in a view's definition as in the view."""
        if table.barrier or not table.readable or not self._nameable(view):
            return False
        return table.own_rights or all(
            each.readable and not (each.row_security or each.remote) for each in self._read_by(view)
        )

    def _nameable(self, view: Names) -> bool:
        return all(
            table and table.nameable for table in map(self.server.tables.get, _outside(view))
        )

    def _stability(self, table: Table) -> Stability:
        if table.definition is not None:
            view = self._views[table.definition]
            if view is None or not self._nameable(view):
                return Stability.UNREPEATABLE
            return max([view.text.stability, *map(self._stability, self._read_by(view))])
        if table.remote:
            return Stability.UNREPEATABLE
        # A policy may read a custom setting, and those cannot be listed in order to be copied.
        # Citus's workers would give another connection other snapshots.
        own = table.temporary or table.row_security or table.shards
        return Stability.SESSION if own else Stability.PORTABLE


def _named(item: Item, context: Context) -> exp.Table | None:
    return context.names.tables.get(item.body.pieces[item.body.key(0) == "ONLY"].start)


def _outside(view: Names) -> list[str]:
    return [view.table_name(t) for t in view.tables.values() if view.common_table(t) is None]

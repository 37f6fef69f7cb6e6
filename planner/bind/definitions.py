"""Find what each table name in a query stands for, and write WITH queries out where they are used.

The planner sends each relation to the server in statements of its own, so no relation may depend
on a WITH clause further out:

    WITH big AS (SELECT * FROM s WHERE y > 9) SELECT ... WHERE k IN (SELECT k FROM big)

gives the filter `k IN (SELECT k FROM (SELECT * FROM s WHERE y > 9) AS big)`. Each use is then
evaluated anew. That is safe unless the WITH query is used twice and may give other rows each time,
in which case `Unsupported` is raised.
"""

from copy import copy
from itertools import count

from joinfit.planner.bind.context import Context, Definition
from joinfit.planner.bind.join_limit import refuse_huge_join
from joinfit.planner.bind.scope import Scope, bind
from joinfit.planner.bind.views import Views
from joinfit.planner.parse.joins import FromItem
from joinfit.planner.parse.names import Names, parse
from joinfit.planner.parse.references import TableReference, named_table
from joinfit.planner.parse.text import SqlText, Stability, Unsupported
from joinfit.planner.probes import ServerProbes
from joinfit.sql.catalog import TableInfo
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier

_LONG_QUERY = 100_000  # characters, from which parsing takes far longer than a round trip
# A WITH query is written out for each use, so a chain of them can double in size at each link.
_MAX_EXPANSIONS = 5000


def describe_query(sql: str, server: ServerProbes) -> list[Column]:
    """Return a query's columns. If it can be parsed, look its names up in the same round trip."""
    refuse_huge_join(sql)
    if len(sql) > _LONG_QUERY:  # PostgreSQL is the quicker to refuse what is past its own limits
        return server.describe(sql)
    try:
        tables, functions = parse(sql, server).wanted
    except Exception:  # it may be no SQL at all, which is for PostgreSQL to say
        return server.describe(sql)
    return server.describe_and_look_up(sql, tables, functions)


class Definitions:
    """A query, with the views and WITH queries that it reads. Creating it looks them all up."""

    def __init__(self, sql: str, server: ServerProbes) -> None:
        self.server = server
        self.top = parse(sql, server)
        self.views = Views(self.top, server)
        self._unrepeatable_uses: set[tuple[Names, int]] = set()
        self._expansions = count(1)

    def table(self, item: FromItem, context: Context) -> TableInfo | None:
        """Return the table or view that a FROM item names, if it names one."""
        name = named_table(item, context.names)
        if name is None or name.common_table is not None:
            return None
        return self.views.table(name.name)

    def definition(self, item: FromItem, context: Context) -> Definition | None:
        """Return the query behind a FROM item that is a view, WITH query or derived table."""
        if item.is_derived_table:
            return Definition("unnamed_subquery", [], item.body, context)
        name = named_table(item, context.names)
        if name is None:
            return None
        if name.common_table is not None:
            return context.common_tables[name.common_table]
        return self.views.definition(self.views.table(name.name))

    def as_source(self, item: FromItem, context: Context) -> tuple[SqlText, list[str]]:
        """Return the body of a FROM item, fit to stand alone, and the names for its columns.

        A function or LATERAL item is returned as it is, because it may read other FROM items.
        """
        name = named_table(item, context.names)
        if name is None and not item.is_derived_table:
            return item.body, item.columns
        if name is None or name.common_table is None:
            return self.expand(item.body, context), item.columns
        definition = context.common_tables[name.common_table]
        body = self._write_out(definition, for_each_row=False, counted=True)
        return body, item.columns + definition.columns[len(item.columns) :]

    def bind(self, text: SqlText, scope: Scope[SqlText], context: Context) -> SqlText:
        """Bind the columns of an expression, and write out the WITH queries of its subqueries."""

        def bind_table(reference: TableReference) -> SqlText:
            return self._bind_table(reference, context, for_each_row=True, counted=True)

        return bind(text, scope, context.names, bind_table)

    def expand(self, query: SqlText, context: Context, counted: bool = True) -> SqlText:
        """Rewrite a query so that it needs none of the WITH clauses that have been taken off.

        Pass `counted=False` if the result will be inspected and never run. It then does not count
        as a use of those WITH queries (see `count_use`).
        """

        def bind_table(reference: TableReference) -> SqlText:
            return self._bind_table(reference, context, reference.in_subquery, counted)

        return bind(query, Scope(), context.names, bind_table)

    def count_use(self, definition: Definition) -> None:
        """Record that a definition is evaluated, and refuse a second use that may differ."""
        body = self.expand(definition.body, definition.context, counted=False)
        if body.stability < Stability.UNREPEATABLE:
            return
        identity = (definition.context.names, definition.body.offset)
        if identity in self._unrepeatable_uses:
            raise Unsupported(
                f"{definition.name} is used twice, and may differ between evaluations"
            )
        self._unrepeatable_uses.add(identity)

    def uncounted(self) -> "Definitions":
        """Return a copy that has counted no uses, for flattening a part of the query again."""
        fresh = copy(self)
        fresh._unrepeatable_uses = set()
        return fresh

    def _bind_table(
        self, reference: TableReference, context: Context, for_each_row: bool, counted: bool
    ) -> SqlText:
        table = reference.table
        if table.common_table is None:
            return reference.text.marked(self.views.stability(self.views.table(table.name)))
        definition = context.common_tables.get(table.common_table)
        if definition is None:
            return reference.text  # its WITH clause is still in the text
        if reference.follows_with:
            raise Unsupported(f"{definition.name} is used under another WITH clause")
        body = self._write_out(definition, for_each_row, counted)
        if definition.columns:
            names = ", ".join(map(identifier, definition.columns))
            body = SqlText.of("(SELECT * FROM", body, f"renamed ({names}))")
        return body if table.has_alias else SqlText.of(body, "AS", reference.text)

    def _write_out(self, definition: Definition, for_each_row: bool, counted: bool) -> SqlText:
        """Write a WITH query as a sub-select. With `for_each_row`, it may run once per row."""
        if next(self._expansions) > _MAX_EXPANSIONS:
            raise Unsupported("its WITH queries use each other too many times")
        body = self.expand(definition.body, definition.context, counted)
        if counted:
            self.count_use(definition)
        is_costly = for_each_row and body.stability >= Stability.EXPENSIVE
        if not (definition.materialized or is_costly):
            return SqlText.of("(", body, ")")
        # Once it is materialised, it no longer differs for each row of the query around it.
        body = body.trusted(Stability.UNREPEATABLE)
        return SqlText.of("(", materialised(body), ")").marked(Stability.EXPENSIVE)


def materialised(query: SqlText) -> SqlText:
    """Wrap a query so that PostgreSQL evaluates it once, and pushes nothing down into it."""
    return SqlText.of("WITH once AS MATERIALIZED (", query, ") SELECT * FROM once")

"""Look up the tables that a query names, and parse the views among them, however deeply nested.

A view's definition may replace its name only if this role gets the same rows from both. That fails
for a security barrier, and for a view whose owner may read more than this role may. Such a view is
*guarded*: its definition is still studied, but its rows are read through the view.
"""

from joinfit.planner.bind.context import Context, Definition
from joinfit.planner.parse.names import Names, parse
from joinfit.planner.parse.text import Stability, Unsupported
from joinfit.planner.probes import ServerProbes
from joinfit.sql.catalog import TableInfo


class Views:
    """The parsed views beneath one query. Making this costs a round trip for each level of them."""

    def __init__(self, query: Names, server: ServerProbes) -> None:
        self._server = server
        self._parsed: dict[str, Names | None] = {}  # by their SQL; None if it cannot be parsed
        server.look_up(*query.wanted)
        while views := self._parse_new_views():
            tables, functions = zip(*(view.wanted for view in views), strict=True)
            server.look_up(set().union(*tables), set().union(*functions))

    def table(self, name: str) -> TableInfo:
        """Return the table or view that has this name, as a query writes it."""
        if name not in self._server.tables:
            raise Unsupported(f"{name} was taken for a table, and is none")
        return self._server.tables[name]

    def definition(self, table: TableInfo) -> Definition | None:
        """Return the definition of a view, or None for a table or a view that cannot be parsed."""
        view = self._parsed[table.definition] if table.definition else None
        if view is None:
            return None
        return _definition(table, view, guarded=not self._is_transparent(table, view))

    def filled_by(self, table: TableInfo) -> Definition | None:
        """Return the query behind a materialised view, if its labels may come from a window."""
        view = self._parsed[table.windowed_definition] if table.windowed_definition else None
        return _definition(table, view, guarded=True) if view else None

    def stability(self, table: TableInfo) -> Stability:
        """Say how far a table or view can be trusted to give the same rows again."""
        if table.definition is not None:
            view = self._parsed[table.definition]
            if view is None or not self._can_name_tables(view):
                return Stability.UNREPEATABLE
            beneath = (self.stability(self.table(name)) for name in _stored_names(view))
            return max([view.text.stability, *beneath])
        if table.remote:
            return Stability.UNREPEATABLE
        # A policy may read a custom setting, and those cannot be listed in order to be copied.
        # Citus's workers would give another connection other snapshots.
        if table.temporary or table.row_security or table.shards:
            return Stability.SESSION
        return Stability.PORTABLE

    def _parse_new_views(self) -> list[Names]:
        views = []
        for table in self._server.tables.values():
            sql = table.definition or table.windowed_definition
            if sql is None or sql in self._parsed:
                continue
            try:
                view = parse(sql.rstrip("; \n"), self._server)
            except Unsupported:
                self._parsed[sql] = None
            else:
                self._parsed[sql] = view
                views.append(view)
        return views

    def _is_transparent(self, table: TableInfo, view: Names) -> bool:
        """Say whether this role sees the same rows in a view's definition as in the view."""
        if table.barrier or not table.readable or not self._can_name_tables(view):
            return False
        return table.own_rights or all(
            beneath.readable and not (beneath.row_security or beneath.remote)
            for beneath in map(self.table, _stored_names(view))
        )

    def _can_name_tables(self, view: Names) -> bool:
        tables = map(self._server.tables.get, _stored_names(view))
        return all(table and table.nameable for table in tables)


def _definition(table: TableInfo, view: Names, guarded: bool) -> Definition:
    return Definition(table.name, list(table.columns), view.text, Context(view), guarded=guarded)


def _stored_names(view: Names) -> list[str]:
    """List the tables and views that a view names, leaving out its own WITH queries."""
    return [table.name for table in view.tables.values() if table.common_table is None]

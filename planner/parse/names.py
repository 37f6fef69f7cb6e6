"""Which words of a query name columns, tables and aliases, as sqlglot parses it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from joinfit.planner.parse.text import OPERATOR, Piece, SqlText, Stability, Unsupported
from joinfit.planner.probes import ServerProbes
from joinfit.sql.catalog import Function
from joinfit.sql.deadline import check_deadline

Node = TypeVar("Node", bound=exp.Expr)

_KEYWORDS = {
    **dict.fromkeys(("GROUP", "UNION", "INTERSECT", "EXCEPT", "DISTINCT"), Stability.EXPENSIVE),
    **dict.fromkeys(("LIMIT", "OFFSET", "FETCH", "OVER", "TABLESAMPLE"), Stability.UNREPEATABLE),
    **dict.fromkeys(
        ("CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"),
        Stability.SESSION,
    ),
    "SESSION_USER": Stability.SESSION,
}
# Built-in functions whose answer no copied setting carries to another connection.
_OF_THE_SESSION = ("now", "age", "transaction_", "current_", "pg_", "txid_", "inet_", "has_")
_MOMENTS = ("now", "today", "tomorrow", "yesterday")
_ORDERLESS_AGGREGATES = ("count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every")


@dataclass(frozen=True)
class Subquery:
    """The names that a SELECT inside an expression defines, and so hides."""

    aliases: frozenset[str]
    columns: frozenset[str]
    complete: bool  # no other column is defined


class Names:
    """One parsed query or view. Places are offsets into its text."""

    def __init__(self, sql: str, server: ServerProbes) -> None:
        try:
            self._tree = sqlglot.parse_one(sql, "postgres")
        except (SqlglotError, RecursionError) as error:
            raise Unsupported(f"sqlglot cannot parse it: {str(error).splitlines()[0]}") from None
        if re.search(r'\bu&"', sql, re.IGNORECASE):
            raise Unsupported("a name is written with Unicode escapes")
        if any(map(_aggregates_outer_rows, self._tree.find_all(exp.AggFunc))):
            raise Unsupported("a subquery aggregates the rows of the query around it")
        self._server = server
        self._raw = SqlText.located(sql)
        keys = [piece.key for piece in self._raw.pieces]
        if keys.count("CASE") != keys.count("END"):
            raise Unsupported("a column is called case or end, with no AS")
        self._pieces = {piece.start: piece for piece in self._raw.pieces}
        self.columns = _by_place(self._tree.find_all(exp.Column))
        self.tables = _by_place(filter(_is_named, self._tree.find_all(exp.Table)))
        self.output_aliases = _by_place(a.args["alias"] for a in self._tree.find_all(exp.Alias))

    def wanted(self) -> tuple[set[str], set[str]]:
        """The tables and the functions to look up in the catalog."""
        pieces = self._raw.pieces
        functions = {p.name for i, p in enumerate(pieces) if p.is_name and self._is_call(i)}
        functions |= {piece.key for piece in pieces if OPERATOR.fullmatch(piece.key)}
        return {self.table_name(table) for table in self.tables.values()}, functions

    @cached_property
    def text(self) -> SqlText:
        """The query, each piece marked with its stability. The server has been asked."""
        pieces = self._raw.pieces
        return SqlText(p._replace(stability=self._stability(i, p)) for i, p in enumerate(pieces))

    def table_name(self, table: exp.Table) -> str:
        return ".".join(self._piece(part).text for part in table.parts)

    def common_table(self, table: exp.Table) -> exp.CTE | None:
        """The WITH query that a table's name means, if it means one."""
        if len(table.parts) > 1:
            return None
        name, child = self._piece(table.this).name, table
        while (parent := child.parent) is not None:
            clause = parent if isinstance(parent, exp.With) else parent.args.get("with_")
            if clause is not None and clause is not child:
                inside = clause is parent and not clause.args.get("recursive")
                for cte in clause.expressions[: child.index if inside else None]:
                    if self._piece(cte.args["alias"].this).name == name:
                        return cte  # type: ignore[no-any-return]
            child = parent  # type: ignore[assignment]
        return None

    def subqueries(self, column: exp.Column, within: SqlText) -> Iterator[Subquery]:
        """The SELECTs inside `within` that enclose `column`."""
        first, last = within.pieces[0].start, max(piece.start for piece in within.pieces)
        select = column.parent_select
        while select is not None and all(first <= place <= last for place in _places(select)):
            yield self._subquery(select, sorting=column.find_ancestor(exp.Order, exp.Group))
            select = select.parent_select

    def _subquery(self, select: exp.Select, sorting: object) -> Subquery:
        sources = [
            clause.this
            for clause in (select.args.get("from_"), *(select.args.get("joins") or ()))
            if clause
        ]
        aliases, columns, complete = set(), set(), True
        for source in sources:
            alias = source.args.get("alias")
            if name := alias.this if alias else source.this if _is_named(source) else None:
                aliases.add(self._piece(name).name)
            found = self._columns_of(source)
            columns |= found or set()
            complete &= found is not None
        if sorting:
            columns |= {self._piece(a.args["alias"]).name for a in select.selects if a.alias}
        return Subquery(frozenset(aliases), frozenset(columns), complete)

    def _columns_of(self, source: exp.Expr) -> set[str] | None:
        if source.alias_column_names or source.args.get("joins"):
            return None
        body = source.this if isinstance(source, exp.Subquery) else None
        if isinstance(source, exp.Table) and _is_named(source):
            if (cte := self.common_table(source)) is None:
                table = self._server.tables.get(self.table_name(source))
                return set(table.columns) if table else None
            body = None if cte.alias_column_names else cte.this
        if not isinstance(body, exp.Select):
            return None
        names = [item.args.get("alias") or item.this for item in body.selects]
        if not all(isinstance(name, exp.Identifier) for name in names):
            return None
        return {self._piece(name).name for name in names}

    def _piece(self, identifier: exp.Expr) -> Piece:
        if (piece := self._pieces.get(_start(identifier))) is None or not piece.is_name:
            raise Unsupported(f"the name {identifier.name} is written in an unusual way")
        return piece

    def _is_call(self, i: int) -> bool:
        return self._raw.key(i + 1) == "(" and self._raw.key(i - 1) != "TABLESAMPLE"

    def _stability(self, i: int, piece: Piece) -> Stability:
        check_deadline()
        before, after = self._raw.key(i - 1), self._raw.key(i + 1)
        if piece.key == "DISTINCT" and after in ("FROM", "ON"):
            return Stability.UNREPEATABLE if after == "ON" else Stability.PORTABLE
        if piece.key in _KEYWORDS and before != "AS":
            return _KEYWORDS[piece.key]
        if piece.kind == "string" and any(word in piece.text.lower() for word in _MOMENTS):
            return Stability.SESSION
        name = piece.name if piece.is_name and self._is_call(i) else piece.key
        function = self._server.functions.get(name)
        return _of_function(name, function) if function else Stability.PORTABLE


def _of_function(name: str, function: Function) -> Stability:
    if function.volatile or name == "statement_timestamp":
        return Stability.VOLATILE
    if function.aggregate:
        return Stability.EXPENSIVE if name in _ORDERLESS_AGGREGATES else Stability.UNREPEATABLE
    if function.stable and (not function.built_in or name.startswith(_OF_THE_SESSION)):
        return Stability.SESSION
    return Stability.PORTABLE


def _aggregates_outer_rows(call: exp.AggFunc) -> bool:
    """An aggregate of nothing but outer columns belongs to the outer query."""
    select, columns = call.parent_select, list(call.find_all(exp.Column))
    if select is None or select.parent_select is None or not columns:
        return False
    own = {
        source.alias_or_name.lower()
        for source in select.find_all(exp.Table, exp.Subquery, exp.UDTF)
    }
    return all(
        c.table.lower() not in own if c.table else not select.args.get("from_") for c in columns
    )


def _is_named(source: exp.Expr) -> bool:
    return isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)


def _by_place(nodes: Iterable[Node]) -> dict[int, Node]:
    return {place: node for node in nodes if (place := _start(node)) >= 0}


def _start(node: exp.Expr) -> int:
    first = node.parts[0] if isinstance(node, exp.Column | exp.Table) else node
    return int(first.meta.get("start", -1))


def _places(node: exp.Expr) -> Iterator[int]:
    return (place for name in node.find_all(exp.Identifier) if (place := _start(name)) >= 0)

"""Find which words of a query name columns, tables and aliases.

Tokens alone cannot tell these apart, so the query is also parsed with sqlglot. Only the offsets of
the names are taken from its tree, and no SQL is ever generated from it. This is the only module
that imports sqlglot.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary, proxy

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from joinfit.planner.parse.pieces import OPERATOR, Piece
from joinfit.planner.parse.stability import (
    Stability,
    function_stability,
    keyword_stability,
    string_stability,
)
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.planner.parse.tokens import Tokens
from joinfit.planner.probes import ServerProbes
from joinfit.sql.deadline import check_deadline


@dataclass(frozen=True)
class TableName:
    """One mention of a table, view or WITH query."""

    name: str  # as it is written, which is also its key in `ServerProbes.tables`
    length: int  # in tokens
    has_alias: bool
    common_table: int | None  # if it means a WITH query, that query's `CommonTable.offset`


@dataclass(frozen=True)
class InnerScope:
    """The names that a subquery defines, and so hides from the query around it."""

    aliases: frozenset[str]
    columns: frozenset[str]
    complete: bool  # whether it is certain to define no other column


class Names:
    """The names in one query or view. Each is identified by its offset in the text."""

    def __init__(self, sql: str, server: ServerProbes) -> None:
        """Parse the SQL, or raise `Unsupported`. This asks the server nothing."""
        try:
            tree = sqlglot.parse_one(sql, "postgres")
        except (SqlglotError, RecursionError) as error:
            raise Unsupported(f"sqlglot cannot parse it: {str(error).splitlines()[0]}") from None
        if re.search(r'\bu&"', sql, re.IGNORECASE):
            raise Unsupported("a name is written with Unicode escapes")
        nodes = list(tree.walk())
        if any(_aggregates_outer_rows(node) for node in nodes if isinstance(node, exp.AggFunc)):
            raise Unsupported("a subquery aggregates the rows of the query around it")
        self._server = server
        self._tokens = Tokens.located(sql)
        keys = [piece.key for piece in self._tokens.pieces]
        if keys.count("CASE") != keys.count("END"):
            raise Unsupported("a column is called case or end, with no AS")
        self._pieces = {piece.start: piece for piece in self._tokens.pieces}
        self._columns = {_offset(node): node for node in nodes if isinstance(node, exp.Column)}
        self._columns.pop(-1, None)
        self._tables = [node for node in nodes if isinstance(node, exp.Table) and _is_named(node)]
        aliases = (node.args["alias"] for node in nodes if isinstance(node, exp.Alias))
        self.output_aliases = _offsets(aliases)

    @cached_property
    def tables(self) -> dict[int, TableName]:
        """Every mention of a table, view or WITH query, by its offset."""
        located = (table for table in self._tables if _offset(table) >= 0)
        return {_offset(table): self._table_name(table) for table in located}

    @cached_property
    def wanted(self) -> tuple[set[str], set[str]]:
        """The tables, and the functions and operators, to look up in the catalog."""
        pieces = self._tokens.pieces
        functions = {piece.name for i, piece in enumerate(pieces) if self._is_call(i)}
        functions |= {piece.key for piece in pieces if OPERATOR.fullmatch(piece.key)}
        return {table.name for table in self.tables.values()}, functions

    @cached_property
    def text(self) -> SqlText:
        """The query with the stability of its parts. `wanted` must have been looked up."""
        pieces = self._tokens.pieces
        return Tokens(p._replace(stability=self._stability(i)) for i, p in enumerate(pieces))

    def column_length(self, offset: int) -> int:
        """Count the tokens of the column reference that starts at an offset, or 0 if none does."""
        column = self._columns.get(offset)
        return 0 if column is None else _length(column)

    def inner_scopes(self, offset: int, within: SqlText) -> Iterator[InnerScope]:
        """Yield the scope of each subquery of `within` that encloses the column at an offset."""
        column = self._columns[offset]
        first, last = within.offset, max(piece.start for piece in Tokens.read(within).pieces)
        sees_outputs = column.find_ancestor(exp.Order, exp.Group) is not None
        select = column.parent_select
        while select is not None:
            if not all(first <= name <= last for name in _offsets(select.find_all(exp.Identifier))):
                return
            yield self._inner_scope(select, sees_outputs)
            select = select.parent_select

    def _table_name(self, table: exp.Table) -> TableName:
        cte = self._common_table(table)
        return TableName(
            name=".".join(self._piece(part).text for part in table.parts),
            length=_length(table),
            has_alias=bool(table.alias),
            common_table=None if cte is None else _offset(cte.args["alias"].this),
        )

    def _common_table(self, table: exp.Table) -> exp.CTE | None:
        """Return the innermost WITH query that is in scope and has a table's name."""
        if len(table.parts) > 1:
            return None
        name, child = self._piece(table.this).name, table
        while (parent := child.parent) is not None:
            clause = parent if isinstance(parent, exp.With) else parent.args.get("with_")
            if clause is not None and clause is not child:
                visible = clause.expressions
                if clause is parent and not clause.args.get("recursive"):
                    visible = visible[: child.index]  # a WITH query sees only those before it
                for cte in visible:
                    if self._piece(cte.args["alias"].this).name == name:
                        return cte  # type: ignore[no-any-return]
            child = parent  # type: ignore[assignment]
        return None

    def _inner_scope(self, select: exp.Select, sees_outputs: bool) -> InnerScope:
        clauses = (select.args.get("from_"), *(select.args.get("joins") or ()))
        aliases, columns, complete = set(), set(), True
        for source in (clause.this for clause in clauses if clause):
            alias = source.args.get("alias")
            if alias and alias.this:
                aliases.add(self._piece(alias.this).name)
            elif not alias and _is_named(source):
                aliases.add(self._piece(source.this).name)
            defined = self._column_names(source)
            if defined is None:
                complete = False
            else:
                columns |= defined
        if sees_outputs:
            named = (item.args["alias"] for item in select.selects if item.alias)
            columns |= {self._piece(name).name for name in named}
        return InnerScope(frozenset(aliases), frozenset(columns), complete)

    def _column_names(self, source: exp.Expr) -> set[str] | None:
        """Return the names of the columns of a subquery's FROM item, if they are plain to see."""
        if source.alias_column_names or source.args.get("joins"):
            return None
        body = source.this if isinstance(source, exp.Subquery) else None
        if isinstance(source, exp.Table) and _is_named(source):
            cte = self._common_table(source)
            if cte is None:
                table = self._server.tables.get(self._table_name(source).name)
                return set(table.columns) if table else None
            body = None if cte.alias_column_names else cte.this
        if not isinstance(body, exp.Select):
            return None
        names = [item.args.get("alias") or item.this for item in body.selects]
        if not all(isinstance(name, exp.Identifier) for name in names):
            return None
        return {self._piece(name).name for name in names}

    def _piece(self, identifier: exp.Expr) -> Piece:
        piece = self._pieces.get(_offset(identifier))
        if piece is None or not piece.is_name:
            raise Unsupported(f"the name {identifier.name} is written in an unusual way")
        return piece

    def _is_call(self, i: int) -> bool:
        tokens = self._tokens
        is_applied = tokens.key(i + 1) == "(" and tokens.key(i - 1) != "TABLESAMPLE"
        return is_applied and tokens.pieces[i].is_name

    def _stability(self, i: int) -> Stability:
        check_deadline()
        tokens, piece = self._tokens, self._tokens.pieces[i]
        if piece.kind == "string":
            return string_stability(piece.text)
        stability = keyword_stability(tokens.key(i - 1), piece.key, tokens.key(i + 1))
        if stability is not None:
            return stability
        name = piece.name if self._is_call(i) else piece.key
        function = self._server.functions.get(name)
        return function_stability(name, function) if function else Stability.PORTABLE


# A server's entries last as long as it does, which is one attempt at one job.
_PARSED: WeakKeyDictionary[ServerProbes, dict[str, Names]] = WeakKeyDictionary()


def parse(sql: str, server: ServerProbes) -> Names:
    """Return the names in a query or view, or raise `Unsupported`.

    Parsing is a large part of a small job, so a text is parsed only once for each server.
    """
    parsed = _PARSED.setdefault(server, {})
    if sql not in parsed:
        parsed[sql] = Names(sql, proxy(server))  # a strong reference would keep the entry for ever
    return parsed[sql]


def _aggregates_outer_rows(call: exp.AggFunc) -> bool:
    """Say whether an aggregate reads only outer columns, and so belongs to the outer query."""
    select, columns = call.parent_select, list(call.find_all(exp.Column))
    if select is None or select.parent_select is None or not columns:
        return False
    sources = select.find_all(exp.Table, exp.Subquery, exp.UDTF)
    inner_aliases = {source.alias_or_name.lower() for source in sources}
    return all(
        column.table.lower() not in inner_aliases if column.table else not select.args.get("from_")
        for column in columns
    )


def _is_named(source: exp.Expr) -> bool:
    return isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)


def _length(name: exp.Column | exp.Table) -> int:
    """Count the tokens of a dotted name, including its dots."""
    return 2 * len(name.parts) - 1


def _offset(node: exp.Expr) -> int:
    """Return where a name starts in the text, or -1 if sqlglot made it up."""
    first = node.parts[0] if isinstance(node, exp.Column | exp.Table) else node
    return int(first.meta.get("start", -1))


def _offsets(nodes: Iterable[exp.Expr]) -> set[int]:
    return set(map(_offset, nodes)) - {-1}

"""Look up the names of columns as PostgreSQL does, and replace them in an expression.

With `s` and `v` in scope, where the view `v` is `SELECT i.price * 2 AS cost FROM items i`:

    y - cost   becomes   "s"."y" - ("v.i"."price" * 2)

The bound text can be moved anywhere in the flattened query. If a name might mean something else
there, binding raises `Unsupported`, and the query is run as it is written.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from joinfit.planner.parse.joins import Join
from joinfit.planner.parse.names import Names
from joinfit.planner.parse.references import (
    BareWord,
    ColumnReference,
    Reference,
    TableReference,
    replace_references,
)
from joinfit.planner.parse.text import SqlText, Unsupported

T = TypeVar("T")


@dataclass(frozen=True)
class Scope(Generic[T]):
    """The columns of some FROM items, each with a name and a value.

    For `flatten` a value is the column's expression, and for `lineage` it is the column's origin.
    """

    columns: list[tuple[str, T]] = field(default_factory=list)  # in the order of `*`
    by_alias: dict[str, list[tuple[str, T]]] = field(default_factory=dict)
    kept_aliases: frozenset[str] = frozenset()  # these are the same in the flattened query

    def __add__(self, other: "Scope[T]") -> "Scope[T]":
        return Scope(
            self.columns + other.columns,
            self.by_alias | other.by_alias,
            self.kept_aliases | other.kept_aliases,
        )

    def star(self, alias: str | None) -> list[tuple[str, T]]:
        """List the columns of `alias.*`, or those of `*` if `alias` is None."""
        return self.columns if alias is None else self.by_alias.get(alias, [])

    def lookup(self, name: str, alias: str | None = None) -> T | None:
        """Return the value of the column `alias.name`, or of the bare `name`, if it is in scope."""
        return next((value for column, value in self.star(alias) if column == name), None)

    def with_merged(self, merged: list[tuple[str, T]]) -> "Scope[T]":
        """List the columns that USING merges once, and first. Each side keeps its own by alias."""
        names = {name for name, _ in merged}
        others = [(name, value) for name, value in self.columns if name not in names]
        return replace(self, columns=merged + others)


def merged_names(join: Join, left: Scope[T], right: Scope[T]) -> list[str]:
    """List the columns that a USING or NATURAL join merges."""
    if join.natural:
        return [name for name, _ in left.columns if right.lookup(name) is not None]
    return join.using


def bind(
    text: SqlText,
    scope: Scope[SqlText],
    names: Names,
    bind_table: Callable[[TableReference], SqlText],
) -> SqlText:
    """Replace each column of `scope` with its expression, and each table by `bind_table`."""

    def bind_reference(reference: Reference) -> SqlText | None:
        if isinstance(reference, ColumnReference):
            return _bind_column(reference, scope)
        if isinstance(reference, TableReference):
            return bind_table(reference)
        _check_harmless(reference, scope)
        return None

    return replace_references(text, names, bind_reference)


def _bind_column(column: ColumnReference, scope: Scope[SqlText]) -> SqlText | None:
    """Return a column's expression, or None if it is a subquery's own or is no column at all."""
    name, alias, subqueries = column.name, column.alias, column.inner_scopes
    for inner in subqueries:
        if alias in inner.aliases or (alias is None and name in inner.columns):
            return None
    expression = scope.lookup(name, alias)
    if expression is None:
        return _bind_whole_row(column, scope)
    if alias is None and not all(inner.complete for inner in subqueries):
        raise Unsupported(f"{name} may belong to a subquery or to the join: qualify it")
    if any(expression.aliases & inner.aliases for inner in subqueries):
        raise Unsupported(f"a subquery hides the table that {name} comes from")
    return expression.wrapped()


def _bind_whole_row(column: ColumnReference, scope: Scope[SqlText]) -> SqlText | None:
    """Keep `t`, `t.*` or `t.ctid` as it is written, but record that it reads `t`."""
    alias = column.alias or column.name
    if alias not in scope.by_alias or any(alias in inner.aliases for inner in column.inner_scopes):
        return None
    if alias not in scope.kept_aliases:
        raise Unsupported(f"a whole row of {alias} is used")
    return SqlText.reference(column.text.sql, (alias, "*"))


def _check_harmless(word: BareWord, scope: Scope[SqlText]) -> None:
    """Refuse a word that is left as it is written, if it may be a column that has been replaced."""
    expression = scope.lookup(word.name)
    if expression is None:
        return
    if expression.column is None or expression.column[1] != word.name:
        raise Unsupported(f"{word.written} may be a keyword or a column: qualify it")

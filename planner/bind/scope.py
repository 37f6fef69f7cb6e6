"""Binding the names in an expression to the columns that are in scope."""

from collections.abc import Callable
from dataclasses import dataclass, field

from joinfit.planner.parse.names import Names, Subquery
from joinfit.planner.parse.text import Piece, SqlText, Unsupported

Columns = list[tuple[str, SqlText]]


@dataclass
class Scope:
    """The columns of some FROM items, as expressions over the flattened query's relations."""

    by_alias: dict[str, Columns] = field(default_factory=dict)
    columns: Columns = field(default_factory=list)  # as `*` lists them
    own_names: set[str] = field(default_factory=set)  # aliases that stay as they are written

    def __add__(self, other: "Scope") -> "Scope":
        if self.by_alias.keys() & other.by_alias.keys():
            raise Unsupported("two tables have the same name")
        return Scope(
            self.by_alias | other.by_alias,
            self.columns + other.columns,
            self.own_names | other.own_names,
        )

    def find(self, name: str, alias: str | None = None) -> SqlText | None:
        columns = self.columns if alias is None else self.by_alias.get(alias, [])
        return next((text for each, text in columns if each == name), None)


# Given a text and the place of a table's name in it: what to write, and for how many pieces.
TableBinder = Callable[[SqlText, int], tuple[SqlText, int]]


def bind(text: SqlText, scope: Scope, names: Names, bind_table: TableBinder) -> SqlText:
    """`text` with each column of `scope` replaced by what it stands for."""
    nested = any(piece.key == "SELECT" for piece in text.pieces)
    pieces: list[Piece] = []
    i = 0
    while i < len(text):
        piece, bound, length = text.pieces[i], None, 1
        if (column := names.columns.get(piece.start)) is not None:
            length = 2 * len(column.parts) - 1
            inner = list(names.subqueries(column, text)) if nested else []
            bound = _bind_column(text.pieces[i : i + length : 2], scope, inner)
        elif piece.start in names.tables:
            bound, length = bind_table(text, i)
        elif piece.is_name and _may_be_column(text, i):
            _check_unbound(piece, scope)
        if bound is None:
            pieces += text.pieces[i : i + length]
        else:
            pieces += [bound.pieces[0]._replace(space=piece.space), *bound.pieces[1:]]
        i += length
    return SqlText(pieces)


def _bind_column(parts: tuple[Piece, ...], scope: Scope, inner: list[Subquery]) -> SqlText | None:
    """What a column reference stands for; None if it belongs to a subquery, or is no column."""
    name, alias = parts[-1].name, parts[-2].name if len(parts) > 1 else None
    if any(name in each.columns if alias is None else alias in each.aliases for each in inner):
        return None
    found = scope.find(name, alias)
    if found is None:
        return _whole_row(parts, alias or name, scope, inner)
    if alias is None and not all(each.complete for each in inner):
        raise Unsupported(f"{name} may belong to a subquery or to the join: qualify it")
    if any(found.aliases & each.aliases for each in inner):
        raise Unsupported(f"a subquery hides the table that {name} comes from")
    return found.wrapped()


def _whole_row(
    parts: tuple[Piece, ...], alias: str, scope: Scope, inner: list[Subquery]
) -> SqlText | None:
    """`t`, `t.*` and `t.ctid` stay as they are, and still tie the expression to `t`."""
    if alias not in scope.by_alias or any(alias in each.aliases for each in inner):
        return None
    if alias not in scope.own_names:
        raise Unsupported(f"a whole row of {alias} is used")
    sql = ".".join(part.text for part in parts)
    return SqlText([Piece(sql, "", "column", column=(alias, "*"))])


def _may_be_column(text: SqlText, i: int) -> bool:
    is_field = text.key(i - 2) == "EXTRACT" and text.key(i + 1) == "FROM"
    is_type = i + 1 < len(text) and text.pieces[i + 1].kind == "string"
    return not (
        is_field or is_type or text.key(i - 1) in ("::", "AS", ".") or text.key(i + 1) == "("
    )


def _check_unbound(piece: Piece, scope: Scope) -> None:
    """A column that sqlglot took for a keyword is left as written, which must then be harmless."""
    found = scope.find(piece.name)
    if found is not None and (found.column is None or found.column[1] != piece.name):
        raise Unsupported(f"{piece.text} may be a keyword or a column: qualify it")

"""Find the names in a user's SQL: its columns, its tables and its select list.

Each function takes a slice of `Names.text`, and the `Names` that it came from. Deciding what a name
means is left to `joinfit.planner.bind`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from joinfit.planner.parse.joins import FromItem
from joinfit.planner.parse.names import InnerScope, Names, TableName
from joinfit.planner.parse.pieces import Piece
from joinfit.planner.parse.text import SqlText
from joinfit.planner.parse.tokens import Tokens


class ColumnReference(NamedTuple):
    """A mention of a column, such as `price` or `i.price`, or of a whole row, such as `i.*`."""

    text: SqlText
    alias: str | None
    name: str
    inner_scopes: Sequence[InnerScope] = ()  # of the subqueries that it stands in


class TableReference(NamedTuple):
    """A mention of a table, view or WITH query."""

    text: SqlText
    table: TableName
    follows_with: bool  # a WITH clause starts earlier in the text, and may hide other tables
    in_subquery: bool  # more than one SELECT starts earlier in the text


class BareWord(NamedTuple):
    """A word that sqlglot took for a keyword, but that PostgreSQL may take for a column."""

    written: str
    name: str


Reference = ColumnReference | TableReference | BareWord


class Star(NamedTuple):
    """An item of a select list that is `*`, `alias.*` or `(value).*`."""

    alias: str | None
    is_composite: bool = False  # it is `(value).*`


class SelectItem(NamedTuple):
    """An item of a select list that gives one column."""

    expression: SqlText
    name: str  # from its alias, or from the bare column that it is; otherwise ""


def read_select_item(item: SqlText, names: Names) -> SelectItem | Star:
    """Read one item of a select list."""
    tokens = Tokens.read(item)
    last = tokens.pieces[-1]
    if last.key == "*":
        if tokens.key(0) == "(":
            return Star(None, is_composite=True)
        return Star(tokens.pieces[-3].name if len(tokens) > 1 else None)
    if last.start in names.output_aliases and len(tokens) > 1:
        expression = tokens[:-2] if tokens.key(len(tokens) - 2) == "AS" else tokens[:-1]
        return SelectItem(expression, last.name if last.is_name else "")
    has_only_names = all(piece.is_name for piece in tokens.pieces[::2])
    is_dotted_name = has_only_names and 2 * len(tokens.find(".")) + 1 == len(tokens)
    return SelectItem(tokens, last.name if is_dotted_name else "")


def named_table(item: FromItem, names: Names) -> TableName | None:
    """Return the table that a FROM item names, or None if it is a sub-select or a function."""
    first = 1 if item.is_only else 0
    return names.tables.get(Tokens.read(item.body).pieces[first].start)


def column_references(text: SqlText, names: Names) -> Iterator[ColumnReference]:
    """Yield every mention of a column, from left to right and without its inner scopes."""
    tokens = Tokens.read(text)
    for i, piece in enumerate(tokens.pieces):
        if length := names.column_length(piece.start):
            yield _column_reference(tokens[i : i + length])


def replace_references(
    text: SqlText, names: Names, replace: Callable[[Reference], SqlText | None]
) -> SqlText:
    """Replace each name in a text. One for which `replace` returns None stays as it is."""
    tokens = Tokens.read(text)
    has_select = any(piece.key == "SELECT" for piece in tokens.pieces)
    follows_with, selects = False, 0
    pieces: list[Piece] = []
    i = 0
    while i < len(tokens):
        piece = tokens.pieces[i]
        reference: Reference | None = None
        if length := names.column_length(piece.start):
            scopes = list(names.inner_scopes(piece.start, tokens)) if has_select else []
            reference = _column_reference(tokens[i : i + length], scopes)
        elif table := names.tables.get(piece.start):
            length = table.length
            reference = TableReference(tokens[i : i + length], table, follows_with, selects > 1)
        else:
            length = 1
            if piece.is_name and _may_be_column(tokens, i):
                reference = BareWord(piece.text, piece.name)

        replacement = None if reference is None else replace(reference)
        if replacement is None:
            pieces += tokens.pieces[i : i + length]
        else:
            pieces += Tokens.read(replacement).after(piece.space)
        if piece.key == "WITH":
            follows_with = True
        elif piece.key == "SELECT":
            selects += 1
        i += length
    return Tokens(pieces)


def _column_reference(dotted: Tokens, scopes: Sequence[InnerScope] = ()) -> ColumnReference:
    alias = dotted.pieces[-3].name if len(dotted) > 1 else None
    return ColumnReference(dotted, alias, dotted.pieces[-1].name, scopes)


def _may_be_column(tokens: Tokens, i: int) -> bool:
    is_field = tokens.key(i - 2) == "EXTRACT" and tokens.key(i + 1) == "FROM"
    is_type = i + 1 < len(tokens) and tokens.pieces[i + 1].kind == "string"  # date '2020-01-01'
    is_function = tokens.key(i + 1) == "("
    return not (is_field or is_type or is_function or tokens.key(i - 1) in ("::", "AS", "."))

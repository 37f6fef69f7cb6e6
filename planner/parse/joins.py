"""Read one item of a FROM list as a tree of joins.

    sales s JOIN items i USING (item) LEFT JOIN LATERAL (SELECT ...) r ON true

is a LEFT `Join` whose left side is the INNER `Join` of two tables, and whose right side is a
`FromItem` that is lateral and has a subquery.
"""

from dataclasses import dataclass, field

from joinfit.planner.parse.expressions import Subquery, as_subquery
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.planner.parse.tokens import Tokens

_JOIN_WORDS = ("NATURAL", "CROSS", "INNER", "LEFT", "RIGHT", "FULL", "OUTER")
_UNNAMED = "unnamed_subquery"  # PostgreSQL's name for a sub-select with no alias


@dataclass(frozen=True)
class FromItem:
    """A table, sub-select or function in FROM."""

    body: SqlText  # all that stands before its alias, including LATERAL or ONLY
    name: str  # its alias, or else the name of its table or function
    columns: list[str]  # the names that its alias gives to its first columns
    column_list: SqlText  # those names as they are written, perhaps with types
    sample: SqlText  # its TABLESAMPLE clause

    @property
    def is_only(self) -> bool:
        """Whether the item is `ONLY t`, which leaves out the tables that inherit from `t`."""
        return Tokens.read(self.body).key(0) == "ONLY"

    @property
    def subquery(self) -> Subquery | None:
        """The item's sub-select, which may be lateral, or None if it is a table or a function."""
        return as_subquery(self.body)

    @property
    def is_derived_table(self) -> bool:
        """Whether the item is a sub-select that is not lateral, and so reads no other FROM item."""
        subquery = self.subquery
        return subquery is not None and subquery.keyword != "LATERAL"


@dataclass(frozen=True)
class Join:
    """Two joined sides. A CROSS JOIN is an INNER one with no condition."""

    kind: str  # INNER, LEFT, RIGHT or FULL
    left: "FromItem | Join"
    right: "FromItem | Join"
    on: SqlText | None = None
    using: list[str] = field(default_factory=list)
    natural: bool = False


def cut_joins(text: SqlText) -> FromItem | Join:
    """Read one item of a FROM list as a tree of joins."""
    tree, rest = _read_joins(Tokens.read(text))
    if rest:
        raise Unsupported(f"the join is not understood at {rest.sql[:40]!r}")
    return tree


def count_relations(text: SqlText) -> int:
    """Count the sides that one item of a FROM list joins, without looking into parentheses."""
    return 1 + len(Tokens.read(text).find("JOIN"))


def _read_joins(tokens: Tokens) -> tuple[FromItem | Join, Tokens]:
    """Return the joins that the tokens start with, and what follows them."""
    end = _next_join_word(tokens)
    tree, rest = _read_item(tokens[:end]), tokens[end:]
    while rest and rest.key(0) not in ("ON", "USING"):
        keyword = rest.find("JOIN")[0]
        words = {piece.key for piece in rest.pieces[:keyword]}
        kind = next((word for word in ("LEFT", "RIGHT", "FULL") if word in words), "INNER")
        rest = rest[keyword + 1 :]
        if words & {"NATURAL", "CROSS"}:
            end = _next_join_word(rest)
            tree = Join(kind, tree, _read_item(rest[:end]), natural="NATURAL" in words)
        else:
            right, rest = _read_joins(rest)
            end = 1 + _next_join_word(rest[1:])
            if rest.key(0) == "ON":
                tree = Join(kind, tree, right, on=rest[1:end])
            else:
                tree = Join(kind, tree, right, using=_column_names(rest[1:end]))
        rest = rest[end:]
    return tree, rest


def _next_join_word(tokens: Tokens) -> int:
    for i in tokens.find("JOIN", "ON", "USING", *_JOIN_WORDS):
        is_function = tokens.key(i) in ("LEFT", "RIGHT") and tokens.key(i + 1) == "("
        if not is_function:
            return i
    return len(tokens)


def _read_item(tokens: Tokens) -> FromItem | Join:
    end = _end_of_source(tokens)
    if tokens.key(0) == "(" and not tokens[:end].is_query:
        if end < len(tokens):
            raise Unsupported("a join has an alias of its own")
        return cut_joins(tokens[1:-1])
    if tokens.key(end) == "WITH":  # WITH ORDINALITY
        end += 2
    elif tokens.key(end) == "*":
        end += 1
    body, sample = tokens[:end], tokens.first("TABLESAMPLE")
    alias = tokens[end + 1 if tokens.key(end) == "AS" else end : sample]
    name = alias.pieces[0].name if alias and alias.pieces[0].is_name else _default_name(body)
    return FromItem(body, name, _column_names(alias[1:]), alias[1:], tokens[sample:])


def _end_of_source(tokens: Tokens) -> int:
    """Return the position after the table's name, the function's call or the parentheses."""
    end = 1 if tokens.key(0) in ("LATERAL", "ONLY") else 0
    if tokens.key(end) == "ROWS" and tokens.key(end + 1) == "FROM":
        end += 2
    elif tokens.key(end) != "(":
        end += 1
        while tokens.key(end) == ".":
            end += 2
    return tokens.closing(end) + 1 if tokens.key(end) == "(" else end


def _default_name(body: Tokens) -> str:
    head = body.pieces[: body.first("(")]
    names = [piece.name for piece in head if piece.is_name and piece.key != "LATERAL"]
    return names[-1] if names else _UNNAMED


def _column_names(tokens: Tokens) -> list[str]:
    if tokens and tokens.closing(0) != len(tokens) - 1:
        raise Unsupported("a USING list has an alias of its own")
    return tokens.names()

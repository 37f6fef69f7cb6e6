"""A fragment of SQL that remembers which columns it reads and how stable it is.

`SqlText` is how the planner passes SQL around. It can be composed, compared and asked about, but
only the modules of this package can take it apart. A column in it is *bound* once `planner.bind`
has recorded which relation the column belongs to.

    total = SqlText.of(price.wrapped(), "*", quantity.wrapped())
    total.sql      ->  ("i"."price" - 1) * "s"."quantity"
    total.aliases  ->  {"i", "s"}
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

from joinfit.planner.parse.pieces import Piece, is_parenthesised, is_query, lex, lex_generated
from joinfit.planner.parse.stability import Stability
from joinfit.sql.deadline import check_deadline

__all__ = ["ColumnId", "SqlText", "Stability", "Unsupported"]

# The alias of a relation, and the name of one of its columns. The name "*" is its whole row.
ColumnId = tuple[str, str]


class Unsupported(Exception):
    """The planner cannot take this query apart. The message says why."""


class SqlText:
    """An immutable fragment of SQL. Two are equal if their SQL is, and an empty one is false."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        check_deadline()  # nearly every loop of the planner makes texts, so a timeout stops it
        self._pieces = tuple(pieces)

    @classmethod
    def located(cls, sql: str) -> Self:
        """Read a user's whole query or view, so that each part of it knows its `offset`."""
        return cls(lex(sql))

    @classmethod
    def of(cls, *parts: "str | SqlText") -> Self:
        """Write the parts side by side. A `str` is SQL, and is not quoted."""
        pieces: list[Piece] = []
        for part in parts:
            run = list(lex_generated(part) if isinstance(part, str) else part._pieces)
            if run and pieces:
                tight = pieces[-1].key == "(" or run[0].key in (")", ",", "::")
                space = "" if tight else " "
                if run[0].space != space:
                    run[0] = run[0]._replace(space=space)
            pieces += run
        return cls(pieces)

    @classmethod
    def join(cls, separator: str, texts: Iterable["SqlText"]) -> Self:
        """Write the texts with a separator, such as `,` or `AND`, between them."""
        parts = [part for text in texts for part in (separator, text)]
        return cls.of(*parts[1:])

    @classmethod
    def verbatim(cls, sql: str) -> Self:
        """Wrap SQL that is passed on as it is, with its comments and line breaks."""
        return cls([Piece(sql, "", "word")])

    @classmethod
    def reference(cls, sql: str, column: ColumnId) -> Self:
        """Wrap the SQL that names a column, and record which column that is."""
        return cls([Piece(sql, "", "column", column=column)])

    @cached_property
    def sql(self) -> str:
        """The text to send to the server."""
        return "".join(piece.space + piece.text for piece in self._pieces).lstrip()

    @cached_property
    def columns(self) -> frozenset[ColumnId]:
        """The bound columns that it reads. Those of a subquery's own tables are not bound."""
        return frozenset(piece.column for piece in self._pieces if piece.column)

    @cached_property
    def aliases(self) -> frozenset[str]:
        """The aliases of the relations whose columns it reads."""
        return frozenset(alias for alias, _ in self.columns)

    @property
    def column(self) -> ColumnId | None:
        """The bound column that the whole text is, or None if the text is anything more."""
        pieces = self.unwrapped()._pieces
        return pieces[0].column if len(pieces) == 1 else None

    @property
    def references(self) -> list["SqlText"]:
        """Each mention of a bound column, from left to right."""
        return [SqlText([piece]) for piece in self._pieces if piece.column]

    @property
    def offset(self) -> int:
        """Where the text starts in the user's query or view, or -1 if the planner wrote that."""
        return self._pieces[0].start

    @cached_property
    def stability(self) -> Stability:
        """The level of its least stable part."""
        return max((piece.stability for piece in self._pieces), default=Stability.PORTABLE)

    @property
    def has_subquery(self) -> bool:
        """Whether a query that may read tables occurs anywhere in it."""
        return any(piece.key in ("SELECT", "TABLE") for piece in self._pieces)

    @property
    def has_collation(self) -> bool:
        """Whether COLLATE occurs anywhere in it."""
        return any(piece.key == "COLLATE" for piece in self._pieces)

    def marked(self, stability: Stability) -> "SqlText":
        """Return the same SQL, known to be no more stable than this."""
        first, *rest = self._pieces
        return SqlText([first._replace(stability=max(first.stability, stability)), *rest])

    def trusted(self, stability: Stability) -> "SqlText":
        """Return the same SQL, known to be at least as stable as this."""
        return SqlText(p._replace(stability=min(p.stability, stability)) for p in self._pieces)

    def unbound(self) -> "SqlText":
        """Return the same SQL with no bound columns, for a query that goes inside another."""
        return SqlText(piece._replace(column=None) for piece in self._pieces)

    def unwrapped(self, query: bool = False) -> Self:
        """Drop the parentheses around the whole. A subquery keeps its own unless `query` is set."""
        pieces = self._pieces
        if not is_parenthesised(pieces) or (not query and is_query(pieces)):
            return self
        while is_parenthesised(pieces):
            pieces = pieces[1:-1]
        return type(self)(pieces)

    def wrapped(self) -> "SqlText":
        """Add parentheses if they are needed for it to be the operand of any operator."""
        if len(self) == 1 or is_parenthesised(self._pieces):
            return self
        return SqlText.of("(", self, ")")

    def __len__(self) -> int:
        return len(self._pieces)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SqlText) and self.sql == other.sql

    def __hash__(self) -> int:
        return hash(self.sql)

    def __repr__(self) -> str:
        return f"SqlText({self.sql!r})"

"""The user's own SQL as a run of tokens, which is cut and spliced but never regenerated.

A parser that prints SQL back can change its meaning, so only names are ever replaced.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from joinfit.sql.deadline import check_deadline
from joinfit.sql.lexer import tokens

OPERATOR = re.compile(r"[-+*/<>=~!@#%^&|`?]+")
_LONG_OPERATOR = re.compile(r"[~!@#%^&|`?]")  # only with one of these may it end in + or -
_OPENERS, _CLOSERS = ("(", "[", "CASE"), (")", "]", "END")


class Unsupported(Exception):
    """The planner cannot take this query apart. The message says why."""


class Stability(IntEnum):
    """How far some SQL can be trusted to give the same rows again in one snapshot."""

    PORTABLE = 0  # on any connection
    SESSION = 1  # on this connection
    EXPENSIVE = 2  # so it should be evaluated once
    UNREPEATABLE = 3  # so it must be evaluated once
    VOLATILE = 4  # and it differs for each row of the join


class Piece(NamedTuple):
    text: str
    key: str  # a keyword in capitals or a symbol; "" for what can only be a name or a constant
    kind: str  # the lexer's, or "column"
    space: str = " "  # before it
    start: int = -1  # in the query or view that it came from
    column: tuple[str, str] | None = None  # the alias of its relation, and its name
    stability: Stability = Stability.PORTABLE

    @property
    def name(self) -> str:
        """The identifier that this spells. PostgreSQL folds only ASCII, and keeps 63 bytes."""
        if self.kind == "quoted":
            spelt = self.text[1:-1].replace('""', '"').encode()
        else:
            spelt = self.text.encode().lower()
        return spelt[:63].decode(errors="ignore")

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted")


class SqlText:
    """A run of pieces. Two are equal if their SQL is."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        check_deadline()  # nearly every loop of the planner makes texts
        self.pieces = tuple(pieces)

    @classmethod
    def located(cls, sql: str) -> "SqlText":
        """A whole query, whose pieces know where they stand in it."""
        return cls(_lex(sql))

    @classmethod
    def of(cls, *parts: "str | SqlText") -> "SqlText":
        """The parts side by side. A str is SQL."""
        pieces: list[Piece] = []
        for part in parts:
            run = list(_generated(part) if isinstance(part, str) else part.pieces)
            if run and pieces:
                tight = pieces[-1].key == "(" or run[0].key in (")", ",", "::")
                run[0] = run[0]._replace(space="" if tight else " ")
            pieces += run
        return cls(pieces)

    @classmethod
    def verbatim(cls, sql: str) -> "SqlText":
        """Wrap SQL that is passed on as it is, with its comments and line breaks."""
        return cls([Piece(sql, "", "word")])

    @classmethod
    def join(cls, separator: str, texts: Iterable["SqlText"]) -> "SqlText":
        parts = [part for text in texts for part in (separator, text)]
        return cls.of(*parts[1:])

    @cached_property
    def sql(self) -> str:
        return "".join(piece.space + piece.text for piece in self.pieces).lstrip()

    @cached_property
    def columns(self) -> frozenset[tuple[str, str]]:
        return frozenset(piece.column for piece in self.pieces if piece.column)

    @cached_property
    def aliases(self) -> frozenset[str]:
        """The relations that it reads."""
        return frozenset(alias for alias, _ in self.columns)

    @property
    def column(self) -> tuple[str, str] | None:
        """The column that it is, if it is nothing more."""
        pieces = self.unwrapped().pieces
        return pieces[0].column if len(pieces) == 1 else None

    @property
    def references(self) -> list["SqlText"]:
        """Each mention of a column, from left to right."""
        return [SqlText([piece]) for piece in self.pieces if piece.column]

    @property
    def stability(self) -> Stability:
        return max((piece.stability for piece in self.pieces), default=Stability.PORTABLE)

    @property
    def has_subquery(self) -> bool:
        return any(piece.key in ("SELECT", "TABLE") for piece in self.pieces)

    @property
    def has_collation(self) -> bool:
        return any(piece.key == "COLLATE" for piece in self.pieces)

    def marked(self, stability: Stability) -> "SqlText":
        """Return the same SQL, known to be no more stable than this."""
        first, *rest = self.pieces
        return SqlText([first._replace(stability=max(first.stability, stability)), *rest])

    def trusted(self, stability: Stability) -> "SqlText":
        """Return the same SQL, known to be at least as stable as this."""
        return SqlText(p._replace(stability=min(p.stability, stability)) for p in self.pieces)

    @cached_property
    def top(self) -> list[int]:
        """Where the pieces are that no bracket or CASE encloses, those marks included."""
        found, depth = [], 0
        for i, piece in enumerate(self.pieces):
            depth -= piece.key in _CLOSERS
            if depth == 0:
                found.append(i)
            depth += piece.key in _OPENERS
        return found

    def key(self, i: int) -> str:
        return self.pieces[i].key if 0 <= i < len(self.pieces) else ""

    def find(self, *keys: str) -> list[int]:
        """Where these keywords or symbols are, at the top level."""
        return [i for i in self.top if self.pieces[i].key in keys]

    def cut(self, places: Iterable[int]) -> list["SqlText"]:
        """What lies between the pieces at these places."""
        edges = [-1, *places, len(self)]
        return [self[edges[i] + 1 : edges[i + 1]] for i in range(len(edges) - 1)]

    def closing(self, opening: int) -> int:
        """Where the top-level bracket at `opening` closes."""
        return self.top[self.top.index(opening) + 1]

    @property
    def is_query(self) -> bool:
        if self.key(0) == "(":
            whole = self.closing(0) == len(self) - 1
            after = self.find("UNION", "INTERSECT", "EXCEPT", "ORDER", "LIMIT", "OFFSET", "FETCH")
            return self[1:-1].is_query if whole else bool(after)
        return self.key(0) in ("SELECT", "WITH", "VALUES", "TABLE")

    def unwrapped(self, query: bool = False) -> "SqlText":
        """Without the parentheses around it all. An expression keeps those of a subquery."""
        text = self
        while text.key(0) == "(" and len(text.top) == 2 and (query or not text.is_query):
            text = text[1:-1]
        return text

    def wrapped(self) -> "SqlText":
        """Fit to be an operand."""
        enclosed = len(self) == 1 or (self.key(0) == "(" and len(self.top) == 2)
        return self if enclosed else SqlText.of("(", self, ")")

    def __getitem__(self, places: slice) -> "SqlText":
        return SqlText(self.pieces[places])

    def __len__(self) -> int:
        return len(self.pieces)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SqlText) and self.sql == other.sql

    def __hash__(self) -> int:
        return hash(self.sql)

    def __repr__(self) -> str:
        return f"SqlText({self.sql!r})"


@lru_cache(maxsize=1024)
def _generated(sql: str) -> tuple[Piece, ...]:
    return tuple(piece._replace(start=-1) for piece in _lex(sql))


def _lex(sql: str) -> Iterator[Piece]:
    previous = Piece("", "", "")
    for kind, text, start in _joined_symbols(sql):
        check_deadline()
        space = "" if start == previous.start + len(previous.text) else " "
        if kind == previous.kind == "string":
            space = "\n"  # a constant that goes on in the next line
        key = text if kind == "symbol" else text.upper() if kind == "word" else ""
        if kind == "word" and previous.key == ".":
            key = ""
        if key in ("CASE", "END") and previous.key == "AS":
            key = ""
        previous = Piece(text, key, kind, space, start)
        yield previous


def _joined_symbols(sql: str) -> Iterator[tuple[str, str, int]]:
    """The lexer's tokens, with the letters of one operator together."""
    done = 0
    for token in tokens(sql):
        if token.start < done:
            continue
        text = token.text
        if sql.startswith("::", token.start):
            text = "::"
        elif run := OPERATOR.match(sql, token.start):
            text = re.split(r"--|/\*", run[0])[0]
            if not _LONG_OPERATOR.search(text):
                text = text.rstrip("+-") or text[0]
        done = token.start + len(text)
        yield token.kind, text, token.start

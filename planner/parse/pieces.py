"""Cut SQL into pieces: the lexer's tokens, with what the planner has learnt about each."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from joinfit.planner.parse.stability import Stability
from joinfit.sql import lexer
from joinfit.sql.deadline import check_deadline

OPERATOR = re.compile(r"[-+*/<>=~!@#%^&|`?]+")
OPENERS = ("(", "[", "CASE")
_CLOSERS = (")", "]", "END")
_NONSTANDARD_OPERATOR = re.compile(r"[~!@#%^&|`?]")  # only such an operator may end in + or -
_MAX_IDENTIFIER_BYTES = 63


class Piece(NamedTuple):
    """One token, or a whole column reference once that has been bound."""

    text: str
    key: str  # a keyword in capitals or a symbol; "" for what can only be a name or a constant
    kind: str  # the lexer's kind of token, or "column"
    space: str = " "  # the white space that is written before it
    start: int = -1  # its offset in the user's query or view; -1 if the planner wrote it
    column: tuple[str, str] | None = None  # the alias of the column's relation, and its name
    stability: Stability = Stability.PORTABLE

    @property
    def name(self) -> str:
        """The identifier that this spells. PostgreSQL folds only ASCII, and keeps 63 bytes."""
        if self.kind == "quoted":
            spelt = self.text[1:-1].replace('""', '"').encode()
        else:
            spelt = self.text.encode().lower()
        return spelt[:_MAX_IDENTIFIER_BYTES].decode(errors="ignore")

    @property
    def is_name(self) -> bool:
        """Whether this is an identifier or a keyword."""
        return self.kind in ("word", "quoted")


def lex(sql: str) -> Iterator[Piece]:
    """Yield the pieces of some SQL, with their offsets in it. Comments are dropped."""
    previous = Piece("", "", "")
    for kind, text, start in _with_whole_operators(sql):
        check_deadline()
        space = "" if start == previous.start + len(previous.text) else " "
        if kind == previous.kind == "string":
            space = "\n"  # only a line break joins two parts of one constant
        key = text if kind == "symbol" else ""
        if kind == "word" and previous.key != ".":
            key = text.upper()
        if key in ("CASE", "END") and previous.key == "AS":
            key = ""
        previous = Piece(text, key, kind, space, start)
        yield previous


@lru_cache(maxsize=1024)
def lex_generated(sql: str) -> tuple[Piece, ...]:
    """Return the pieces of SQL that the planner wrote, which have no offset in the user's text."""
    return tuple(piece._replace(start=-1) for piece in lex(sql))


def top_level(pieces: Sequence[Piece]) -> list[int]:
    """Return the positions that no bracket or CASE encloses, including those of the brackets."""
    positions, depth = [], 0
    for i, piece in enumerate(pieces):
        if piece.key in _CLOSERS:
            depth -= 1
        if depth == 0:
            positions.append(i)
        if piece.key in OPENERS:
            depth += 1
    return positions


def is_parenthesised(pieces: Sequence[Piece]) -> bool:
    """Say whether one pair of parentheses encloses all the pieces."""
    return bool(pieces) and pieces[0].key == "(" and len(top_level(pieces)) == 2


def is_query(pieces: Sequence[Piece]) -> bool:
    """Say whether the pieces are a query, as opposed to an expression or a join."""
    while is_parenthesised(pieces):
        pieces = pieces[1:-1]
    if not pieces:
        return False
    if pieces[0].key == "(":
        continuations = ("UNION", "INTERSECT", "EXCEPT", "ORDER", "LIMIT", "OFFSET", "FETCH")
        return any(pieces[i].key in continuations for i in top_level(pieces))
    return pieces[0].key in ("SELECT", "WITH", "VALUES", "TABLE")


def _with_whole_operators(sql: str) -> Iterator[tuple[str, str, int]]:
    """Yield each token's kind, text and offset, with the characters of an operator together."""
    done = 0
    for token in lexer.tokens(sql):
        if token.start < done:
            continue
        text = token.text
        if sql.startswith("::", token.start):
            text = "::"
        elif run := OPERATOR.match(sql, token.start):
            text = re.split(r"--|/\*", run[0])[0]
            if not _NONSTANDARD_OPERATOR.search(text):
                text = text.rstrip("+-") or text[0]
        done = token.start + len(text)
        yield token.kind, text, token.start

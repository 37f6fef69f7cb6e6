"""Split SQL text into tokens and statements, by PostgreSQL's lexical rules.

Each statement is sent as the user wrote it, so a statement must end here exactly where the server
would end it.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from joinfit.errors import StatementError

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f])"
_TOKEN = re.compile(
    rf"""
      (?P<blank>   [ \t\n\r\f\v]+ | --[^\n\r]* )
    | (?P<comment> /\* )
    | (?P<string>  [eE]'(?:[^'\\]|\\.|'')*+' | '(?:[^']|'')*+'
                 | (?P<tag>\$(?:{_LETTER}(?:{_LETTER}|[0-9])*+)?\$) .*? (?P=tag) )
    | (?P<quoted>  "(?:[^"]|"")*+" )
    | (?P<unclosed> [eE]?' | " | \$(?:{_LETTER}(?:{_LETTER}|[0-9])*+)?\$ )
    | (?P<word>    {_LETTER}(?:{_LETTER}|[0-9$])*+ )
    | (?P<number>  (?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)? )
    | (?P<symbol>  . )
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
# What pasting from a web page leaves. PostgreSQL would take these for letters of a name.
_INVISIBLE = re.compile("[\u00a0\u2000-\u200b\u2028\u2029\u202f\u2060\u3000\ufeff]")
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")


class Token(NamedTuple):
    """A word, quoted name, string, number or symbol, with its place in the text."""

    kind: str  # word, quoted, string, number or symbol
    text: str
    start: int  # the offset of its first character
    line: int  # counted from 1

    @property
    def end(self) -> int:
        """The offset just past the token's last character."""
        return self.start + len(self.text)

    @property
    def key(self) -> str:
        """The text to compare with keywords and symbols: a word is put in capitals."""
        return self.text.upper() if self.kind == "word" else self.text


def malformed(message: str, line: int) -> StatementError:
    """Make the error for a fault on a line of a script."""
    error = StatementError(message)
    error.line = line
    return error


def line_at(text: str, position: int) -> int:
    """Return the line, counted from 1, of an offset in the text."""
    return 1 + text.count("\n", 0, position)


def tokens(text: str) -> Iterator[Token]:
    """Yield the tokens of `text`, skipping white space and comments."""
    if found := _UNSENDABLE.search(text):
        message = f"SQL cannot hold the character U+{ord(found[0]):04X}: is the text UTF-8?"
        raise malformed(message, line_at(text, found.start()))
    start, line = 0, 1
    while match := _TOKEN.match(text, start):
        kind, end = str(match.lastgroup), match.end()
        if kind == "unclosed":
            raise malformed(f"the quote {match[0]} is never closed", line)
        if kind == "word" and (found := _INVISIBLE.search(match[0])):
            name = unicodedata.name(found[0]).lower()
            raise malformed(f"this line holds a {name}: replace it with an ordinary space", line)
        if kind == "comment":
            end = _comment_end(text, start, line)
        elif kind != "blank":
            yield Token(kind, match[0], start, line)
        line += text.count("\n", start, end)
        start = end


def statements(text: str) -> Iterator[list[Token]]:
    """Yield the tokens of each statement, without its closing semicolon."""
    current: list[Token] = []
    parentheses: list[Token] = []
    blocks = 0  # a function's BEGIN ATOMIC body holds semicolons, and a CASE in it has its own END
    for token in tokens(text):
        key = token.key
        if key == ";" and not parentheses and not blocks:
            if current:
                yield current
            current = []
            continue
        if key == "(":
            parentheses.append(token)
        elif key == ")":
            if not parentheses:
                raise malformed("a closing parenthesis has no opening one", token.line)
            parentheses.pop()
        elif (
            key == "ATOMIC" and current and (current[0].key, current[-1].key) == ("CREATE", "BEGIN")
        ):
            blocks += 1
        elif blocks and key in ("CASE", "END") and current[-1].key not in (".", "AS"):
            blocks += 1 if key == "CASE" else -1
        current.append(token)
    if parentheses:
        raise malformed("a parenthesis is never closed", parentheses[-1].line)
    if current:
        yield current


def _comment_end(text: str, start: int, line: int) -> int:
    """Return the offset past the end of a block comment. Block comments nest."""
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    raise malformed("the comment /* is never closed", line)

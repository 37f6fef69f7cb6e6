"""Parse a script into plain SQL and joinfit's own statements.

    [EXPLAIN] CREATE [OR REPLACE] MODEL [IF NOT EXISTS] name OPTIONS (key = value, ...) AS query
    DROP MODEL [IF EXISTS] name

Only these headers are parsed. Queries and plain SQL stay the user's own text, for PostgreSQL.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from joinfit.errors import StatementError
from joinfit.sql.lexer import Token, malformed, statements

_SYNTAX = "CREATE MODEL name OPTIONS (model_type = '...', ...) AS SELECT ..."
_OR_REPLACE_KEYS = ["CREATE", "OR", "REPLACE", "MODEL"]
_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None}


@dataclass(frozen=True)
class Plain:
    """A statement that is sent to PostgreSQL as the user wrote it."""

    line: int
    text: str
    tokens: list[Token]


@dataclass(frozen=True)
class CreateModel:
    """A CREATE MODEL statement. Its options have been read, but not checked."""

    line: int
    name: str
    options: dict[str, Any]
    query: str
    replace: bool = False
    if_not_exists: bool = False
    explain: bool = False


@dataclass(frozen=True)
class DropModel:
    """A DROP MODEL statement."""

    line: int
    name: str
    if_exists: bool = False


Statement = Plain | CreateModel | DropModel


def parse_script(text: str) -> list[Statement]:
    """Parse every statement of a script. A malformed one raises `StatementError`."""
    text = text.removeprefix("\ufeff")
    return [_StatementParser(text, tokens).statement() for tokens in statements(text)]


class _StatementParser:
    """Reads one statement's tokens from left to right."""

    def __init__(self, text: str, tokens: list[Token]) -> None:
        self._text = text
        self._tokens = tokens
        self._next = 0

    def statement(self) -> Statement:
        line = self._tokens[0].line
        if self._accept("DROP MODEL"):
            if_exists = self._accept("IF EXISTS")
            name = self._model_name()
            if self._peek():
                raise self._expected("a semicolon")
            return DropModel(line, name, if_exists)
        explain = self._accept("EXPLAIN")
        replace = self._accept("CREATE OR REPLACE MODEL")
        if not replace and not self._accept("CREATE MODEL"):
            return self._plain()
        if_not_exists = self._accept("IF NOT EXISTS")
        if replace and if_not_exists:
            raise malformed("OR REPLACE and IF NOT EXISTS cannot go together", line)
        name = self._model_name()
        options = self._options()
        self._require("AS")
        if (first := self._peek()) is None:
            raise self._expected("a SELECT")
        self._refuse_later_model()
        query = self._text[first.start : self._tokens[-1].end]
        return CreateModel(line, name, options, query, replace, if_not_exists, explain)

    def _plain(self) -> Plain:
        first, keys = self._tokens[0], [token.key for token in self._tokens]
        if first.key == "\\":
            raise malformed("psql's backslash commands do not work in a job file", first.line)
        if first.key == "COPY" and {("FROM", "STDIN"), ("TO", "STDOUT")} & set(pairwise(keys)):
            raise malformed("COPY with STDIN or STDOUT needs psql, not a job file", first.line)
        self._refuse_later_model()
        return Plain(first.line, self._text[first.start : self._tokens[-1].end], self._tokens)

    def _refuse_later_model(self) -> None:
        """Catch a CREATE MODEL inside this statement, which means a missing semicolon."""
        keys = [token.key for token in self._tokens]
        for i in range(self._next, len(keys)):
            if keys[i : i + 2] == ["CREATE", "MODEL"] or keys[i : i + 4] == _OR_REPLACE_KEYS:
                message = "only EXPLAIN may come before CREATE MODEL: is a semicolon missing?"
                raise malformed(message, self._tokens[i].line)

    def _model_name(self) -> str:
        if self._peek_keys(2) == ["OPTIONS", "("]:
            raise self._expected("the model's name")
        name = self._identifier("the model's name")
        if self._peek_keys(1) == ["."]:
            raise malformed("a model's name has no schema: leave it out", self._line)
        return name

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        self._require("OPTIONS")
        self._require("(")
        while not self._accept(")"):
            name = self._identifier("an option's name").lower()
            if name in options:
                raise malformed(f"option {name} is given twice", self._line)
            self._require("=")
            options[name] = self._value()
            self._separator(")")
        return options

    def _value(self) -> Any:
        """Read an option's value: a constant, a [list] or a {key: value} mapping."""
        if self._accept("[") or self._accept("ARRAY ["):
            values = []
            while not self._accept("]"):
                values.append(self._constant())
                self._separator("]")
            return values
        if self._accept("{"):
            pairs = {}
            while not self._accept("}"):
                key = self._constant()
                self._require(":")
                pairs[key] = self._constant()
                self._separator("}")
            return pairs
        return self._constant()

    def _constant(self) -> Any:
        sign = ""
        if self._accept("-"):
            sign = "-"
        elif self._accept("+"):
            sign = "+"
        if not sign and self._peek_keys(1) in (["DATE"], ["TIMESTAMP"], ["TIMESTAMPTZ"]):
            self._next += 1
        token = self._peek()
        value: Any
        if token and token.kind == "number":
            digits = sign + token.text.replace("_", "")
            value = int(digits) if re.fullmatch(r"[-+]?\d{1,30}", digits) else float(digits)
        elif token and not sign and token.key in _CONSTANTS:
            value = _CONSTANTS[token.key]
        elif token and not sign and token.text[0] == "'":
            value = token.text[1:-1].replace("''", "'")
        elif token and not sign and token.kind == "string" and token.text[0] == "$":
            tag_length = token.text.index("$", 1) + 1
            value = token.text[tag_length:-tag_length]
        else:
            raise self._expected("a number, true, false, text in 'single quotes', or a [list]")
        self._next += 1
        return value

    def _identifier(self, what: str) -> str:
        token = self._peek()
        if token is None or token.kind not in ("word", "quoted"):
            raise self._expected(what)
        self._next += 1
        if token.kind == "quoted":
            return token.text[1:-1].replace('""', '"')
        return token.text.encode().lower().decode()  # only ASCII letters fold, as in PostgreSQL

    def _separator(self, closing: str) -> None:
        if not self._accept(",") and self._peek_keys(1) != [closing]:
            raise self._expected(f"a comma or {closing}")

    def _accept(self, phrase: str) -> bool:
        """Consume the phrase's tokens if they come next, and return whether they did."""
        keys = phrase.split()
        if self._peek_keys(len(keys)) != keys:
            return False
        self._next += len(keys)
        return True

    def _require(self, phrase: str) -> None:
        if not self._accept(phrase):
            raise self._expected(phrase, f". The statement is {_SYNTAX}")

    def _peek(self) -> Token | None:
        return self._tokens[self._next] if self._next < len(self._tokens) else None

    def _peek_keys(self, count: int) -> list[str]:
        return [token.key for token in self._tokens[self._next : self._next + count]]

    @property
    def _line(self) -> int:
        return (self._peek() or self._tokens[-1]).line

    def _expected(self, what: str, advice: str = "") -> StatementError:
        token = self._peek()
        found = repr(token.text[:40]) if token else "the end of the statement"
        return malformed(f"expected {what}, but found {found}{advice}", self._line)

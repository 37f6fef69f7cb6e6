"""Replace parts of some SQL, and keep the rest of it exactly as it was written."""

from collections.abc import Callable, Container, Hashable, Mapping
from typing import NamedTuple

from joinfit.planner.parse.expressions import Call, call_sites
from joinfit.planner.parse.pieces import Piece
from joinfit.planner.parse.text import SqlText
from joinfit.planner.parse.tokens import Tokens


class Placeholder(NamedTuple):
    """One use of a name that stands for an expression, in SQL that the planner wrote."""

    name: str
    is_tested: bool  # IS follows it, as in `x0 IS NULL`


def placeholders(template: SqlText, names: Container[str]) -> list[Placeholder]:
    """List the uses of these names in a template, from left to right."""
    tokens = Tokens.read(template)
    return [_placeholder(tokens, i) for i, piece in enumerate(tokens.pieces) if piece.text in names]


def fill(
    template: SqlText, names: Container[str], value: Callable[[Placeholder], SqlText]
) -> SqlText:
    """Replace each use of these names with an expression, in parentheses if it needs them."""
    tokens = Tokens.read(template)
    pieces: list[Piece] = []
    for i, piece in enumerate(tokens.pieces):
        if piece.text in names:
            pieces += Tokens.read(value(_placeholder(tokens, i)).wrapped()).after(piece.space)
        else:
            pieces.append(piece)
    return SqlText(pieces)


def replace_nested(text: SqlText, rewrite: Callable[[SqlText], SqlText]) -> SqlText:
    """Rewrite the contents of each outermost bracket or CASE."""
    tokens = Tokens.read(text)
    pieces: list[Piece] = []
    done = 0
    for opening, closing in tokens.brackets():
        pieces += tokens.pieces[done : opening + 1]
        pieces += Tokens.read(rewrite(tokens[opening + 1 : closing])).pieces
        done = closing
    return SqlText([*pieces, *tokens.pieces[done:]])


def replace_calls(text: SqlText, rewrite: Callable[[Call], SqlText | None]) -> SqlText:
    """Replace each call that no bracket encloses, unless `rewrite` returns None for it."""
    tokens = Tokens.read(text)
    pieces: list[Piece] = []
    done = 0
    for call, start, stop in call_sites(tokens):
        replacement = rewrite(call)
        if replacement is not None:
            pieces += [*tokens.pieces[done:start], *Tokens.read(replacement).after(" ")]
            done = stop
    return SqlText([*pieces, *tokens.pieces[done:]])


def replace_first(text: SqlText, old: SqlText, new: SqlText) -> SqlText:
    """Replace the first occurrence of `old`, which must occur in the text."""
    tokens = Tokens.read(text)
    start = next(i for i in range(len(tokens)) if tokens[i : i + len(old)] == old)
    return SqlText.of(tokens[:start], new, tokens[start + len(old) :])


def hide_strings(text: SqlText) -> SqlText:
    """Write every string constant as `'...'`."""
    pieces = Tokens.read(text).pieces
    return SqlText(p._replace(text="'...'") if p.kind == "string" else p for p in pieces)


def signature(text: SqlText, stand_ins: Mapping[str, Hashable]) -> Hashable:
    """Return a value by which expressions can be compared, with stand-ins for their aliases.

    `a.x + 1` and `(b.x+1)` have equal signatures if `a` and `b` have equal stand-ins.
    """
    return tuple(
        (stand_ins.get(piece.column[0]), piece.column[1]) if piece.column else piece.text
        for piece in Tokens.read(text).unwrapped().pieces
    )


def _placeholder(template: Tokens, i: int) -> Placeholder:
    return Placeholder(template.pieces[i].text, template.key(i + 1) == "IS")

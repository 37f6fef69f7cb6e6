"""Replace parts of some SQL, and keep the rest of it exactly as it was written."""

from collections.abc import Callable, Container
from typing import NamedTuple

from joinfit.planner.parse.expressions import Call, call_sites
from joinfit.planner.parse.text import Piece, SqlText


class Placeholder(NamedTuple):
    """One use of a name that stands for an expression, in SQL that the planner wrote."""

    name: str
    is_tested: bool  # IS follows it, as in `x0 IS NULL`


def placeholders(template: SqlText, names: Container[str]) -> list[Placeholder]:
    """List the uses of these names in a template, from left to right."""
    return [_placeholder(template, i) for i, p in enumerate(template.pieces) if p.text in names]


def fill(
    template: SqlText, names: Container[str], value: Callable[[Placeholder], SqlText]
) -> SqlText:
    """Replace each use of these names with an expression, in parentheses if it needs them."""
    pieces: list[Piece] = []
    for i, piece in enumerate(template.pieces):
        if piece.text in names:
            first, *rest = value(_placeholder(template, i)).wrapped().pieces
            pieces += [first._replace(space=piece.space), *rest]
        else:
            pieces.append(piece)
    return SqlText(pieces)


def replace_nested(text: SqlText, rewrite: Callable[[SqlText], SqlText]) -> SqlText:
    """Rewrite the contents of each outermost bracket or CASE."""
    pieces: list[Piece] = []
    done = 0
    for opening in text.find("(", "[", "CASE"):
        closing = text.closing(opening)
        pieces += [*text.pieces[done : opening + 1], *rewrite(text[opening + 1 : closing]).pieces]
        done = closing
    return SqlText([*pieces, *text.pieces[done:]])


def replace_calls(text: SqlText, rewrite: Callable[[Call], SqlText | None]) -> SqlText:
    """Replace each call that no bracket encloses, unless `rewrite` returns None for it."""
    pieces: list[Piece] = []
    done = 0
    for call, start, stop in call_sites(text):
        if (replacement := rewrite(call)) is not None:
            first, *rest = replacement.pieces
            pieces += [*text.pieces[done:start], first._replace(space=" "), *rest]
            done = stop
    return SqlText([*pieces, *text.pieces[done:]])


def hide_strings(text: SqlText) -> SqlText:
    """Write every string constant as `'...'`."""
    return SqlText(p._replace(text="'...'") if p.kind == "string" else p for p in text.pieces)


def _placeholder(template: SqlText, i: int) -> Placeholder:
    return Placeholder(template.pieces[i].text, template.key(i + 1) == "IS")

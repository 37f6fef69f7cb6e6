"""Take apart the window that follows OVER.

    (PARTITION BY store ORDER BY day ROWS 6 PRECEDING)

has the partition `store`, the order `day`, and a ROWS frame from `6 PRECEDING` to `CURRENT ROW`.
"""

from typing import NamedTuple

from joinfit.planner.parse.ordering import SortKey, sort_keys
from joinfit.planner.parse.text import SqlText
from joinfit.planner.parse.tokens import Tokens

_FRAME_UNITS = ("ROWS", "RANGE", "GROUPS")


class WindowFrame(NamedTuple):
    """The rows of its partition that a window function sees. EXCLUDE is left out."""

    unit: str  # ROWS, RANGE or GROUPS
    start: SqlText
    end: SqlText

    @property
    def is_whole_partition(self) -> bool:
        """Whether the frame is unbounded at both ends."""
        return Tokens.read(self.start).key(0) == Tokens.read(self.end).key(0) == "UNBOUNDED"

    @property
    def is_one_row(self) -> bool:
        """Whether the frame starts and ends at the same row."""
        return self.unit == "ROWS" and self.start.sql.upper() == self.end.sql.upper()


class Window(NamedTuple):
    """A window, with the defaults and any named window that it builds on filled in."""

    partition: list[SqlText]
    order: list[SortKey]
    frame: WindowFrame


def read_window(over: SqlText, named: SqlText) -> Window:
    """Read what follows OVER. `named` is the WINDOW clause of the same SELECT."""
    tokens = _written_out(Tokens.read(over), Tokens.read(named))
    frame = tokens.first(*_FRAME_UNITS)
    order = min(tokens.first("ORDER"), frame)
    return Window(
        partition=tokens[2:order].items(),
        order=sort_keys(tokens[order + 2 : frame]),
        frame=_read_frame(tokens[frame : tokens.first("EXCLUDE")]),
    )


def _written_out(window: Tokens, named: Tokens) -> Tokens:
    """Replace the name that a window starts with by that window's definition."""
    window = window.unwrapped()
    if not window or window.key(0) in ("PARTITION", "ORDER", *_FRAME_UNITS):
        return window
    name = window.pieces[0].name
    opening = next(i + 1 for i in named.find("AS") if named.pieces[i - 1].name == name)
    return Tokens.of(_written_out(named[opening : named.closing(opening) + 1], named), window[1:])


def _read_frame(tokens: Tokens) -> WindowFrame:
    if not tokens:
        tokens = Tokens.of("RANGE UNBOUNDED PRECEDING")
    if tokens.key(1) == "BETWEEN":
        middle = tokens.first("AND")
        return WindowFrame(tokens.key(0), tokens[2:middle], tokens[middle + 1 :])
    return WindowFrame(tokens.key(0), tokens[1:], SqlText.of("CURRENT ROW"))

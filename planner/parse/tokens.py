"""Look at a `SqlText` token by token. This package's other modules take SQL apart with it.

A *piece* is one token, or a whole column reference once that has been bound (see `pieces.py`).
"""

from collections.abc import Iterable
from functools import cached_property

from joinfit.planner.parse.pieces import OPENERS, OPERATOR, Piece, is_query, top_level
from joinfit.planner.parse.text import SqlText


class Tokens(SqlText):
    """A text that can be searched and sliced. A position is an index into `pieces`.

    Searches see only the *top level*: the pieces that no bracket or CASE encloses. So in
    `f(a, b), c` there is one comma.
    """

    @staticmethod
    def read(text: SqlText) -> "Tokens":
        """Return the tokens of a text."""
        return text if isinstance(text, Tokens) else Tokens(text._pieces)

    @property
    def pieces(self) -> tuple[Piece, ...]:
        """All the pieces, at every level."""
        return self._pieces

    @cached_property
    def top(self) -> list[int]:
        """The positions of the top level, including those of its brackets."""
        return top_level(self._pieces)

    @property
    def is_query(self) -> bool:
        """Whether it is a query, as opposed to an expression or a join."""
        return is_query(self._pieces)

    def key(self, i: int) -> str:
        """Return the keyword or symbol at a position, or "" if there is none."""
        return self._pieces[i].key if 0 <= i < len(self._pieces) else ""

    def find(self, *keys: str) -> list[int]:
        """Return the top-level positions of these keywords or symbols."""
        return [i for i in self.top if self._pieces[i].key in keys]

    def first(self, *keys: str) -> int:
        """Return the first top-level position of any of these, or the length if there is none."""
        return min(self.find(*keys), default=len(self))

    def operators(self) -> list[int]:
        """Return the top-level positions of the operators that are written as symbols."""
        return [i for i in self.top if OPERATOR.fullmatch(self.key(i))]

    def closing(self, opening: int) -> int:
        """Return the position at which the top-level bracket at `opening` closes."""
        return self.top[self.top.index(opening) + 1]

    def brackets(self) -> list[tuple[int, int]]:
        """Return where each top-level bracket or CASE opens and closes."""
        return [(opening, self.closing(opening)) for opening in self.find(*OPENERS)]

    def cut(self, positions: Iterable[int]) -> list["Tokens"]:
        """Return what lies before, between and after the pieces at these positions."""
        edges = [-1, *positions, len(self)]
        return [self[edges[i] + 1 : edges[i + 1]] for i in range(len(edges) - 1)]

    def items(self) -> list[SqlText]:
        """Return the items of a list that is separated by commas."""
        return [*self.cut(self.find(","))] if self else []

    def names(self) -> list[str]:
        """Return the names in `(a, b)` or in `(a int, b text)`."""
        return [Tokens.read(item).pieces[0].name for item in self[1:-1].items()]

    def after(self, space: str) -> list[Piece]:
        """Return the pieces, ready to be spliced in after this white space."""
        first, *rest = self._pieces
        return [first._replace(space=space), *rest]

    def __getitem__(self, positions: slice) -> "Tokens":
        return Tokens(self._pieces[positions])

"""Numbering the values of a category or of a text key, across blocks and threads."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.texts import Texts
from joinfit.errors import LimitError
from joinfit.sql._numbering import Numbering
from joinfit.sql.packing import NULL_TEXT, Values

MAX_LEVELS = 5_000_000
_TEXT_COPIES = 4  # as they are numbered, sorted, decoded, and split into strings
_FEW_BYTES = 1 << 23  # always allowed

Finder = Callable[[Values, int], Ints]


class Room:
    """The memory that the texts of a query's categories share."""

    def __init__(self, memory_limit: int) -> None:
        self._most = max(memory_limit // _TEXT_COPIES, _FEW_BYTES)
        self._taken: dict[str, int] = {}

    def take(self, name: str, size: int) -> None:
        self._taken[name] = size
        taken = self._taken.copy()  # other threads add to it
        if sum(taken.values()) > self._most:
            raise LimitError(
                f'the distinct texts of column "{max(taken, key=taken.__getitem__)}" do not fit in'
                " memory_limit: raise it, or leave the column out, or select a key in its place"
            )


class Levels:
    """Code 0 is NULL. Other values get their codes as they are first seen."""

    def __init__(
        self, name: str | None = None, boolean: bool = False, room: "Room | None" = None
    ) -> None:
        """A category has a `name`, a limit on its levels, and `room` for their texts."""
        self._name = name
        self._room = room
        self._boolean = boolean
        self._integers = Numbering()
        self._texts = Numbering()
        self._texts.number_texts(np.frombuffer(NULL_TEXT + b"\0", np.uint8), 1)
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        return self._texts.count + self._integers.count

    def codes(self, values: Values, rows: int) -> Ints:
        with self._lock:
            if values.data.dtype == np.uint8:
                codes = self._texts.number_texts(values.data, rows).astype(np.int64)
            elif values.nulls is None:
                codes = self._integers.number_integers(values.data) + np.int64(1)
            else:
                codes = np.zeros(rows, np.int64)
                codes[~values.nulls] = (
                    self._integers.number_integers(values.data[~values.nulls]) + 1
                )
        if self._name is not None and self.count - 1 > MAX_LEVELS:  # NULL is not counted
            raise too_many_levels(self._name)
        if self._name is not None and self._room is not None:
            self._room.take(self._name, self._texts.nbytes)
        return codes

    def known_codes(self, values: Values, rows: int) -> Ints:
        """For texts: -1 for one that has no code yet."""
        return self._texts.number_texts(values.data, rows, False).astype(np.int64)

    def texts(self) -> list[bytes]:
        return self._texts.texts()

    def labels(self, codes: Ints) -> Texts:
        """Each as PostgreSQL casts it to text."""
        if not self._integers.count:
            return Texts(*self._texts.packed()).take(codes)
        show = (lambda value: ("false", "true")[value]) if self._boolean else str
        shown = "\0".join(map(show, self._integers.integers().tolist()))
        return Texts(b"%s\0%s\0" % (NULL_TEXT, shown.encode())).take(codes)

    def ordered(self) -> Ints:
        """The codes by their values, NULL last, whatever order the rows came in."""
        if self._integers.count:
            return np.append(np.argsort(self._integers.integers()) + 1, 0)
        return Texts(*self._texts.packed()).order()


def text_finder(labels: Sequence[str | None]) -> Finder:
    """A function from a block of texts to their places among `labels`, or -1."""
    known = Texts.of(labels)
    return lambda values, rows: known.places(values.data, rows).astype(np.int64)


def too_many_levels(name: str) -> LimitError:
    return LimitError(
        f'column "{name}" has more than {MAX_LEVELS:,} levels:'
        " list it in id_columns, or group its values in the query"
    )

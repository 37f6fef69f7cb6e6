"""Numbering the values of a category or of a text key, across blocks and threads."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.errors import LimitError
from joinfit.sql._numbering import Numbering
from joinfit.sql.packing import NULL_TEXT, Values

MAX_LEVELS = 5_000_000

Finder = Callable[[Values, int], Ints]


class Levels:
    """Code 0 is NULL. Other values get their codes as they are first seen."""

    def __init__(self, name: str | None = None, boolean: bool = False) -> None:
        """A category has a `name`, and a limit on its levels."""
        self._name = name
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
        if self._name is not None and self.count > MAX_LEVELS:
            raise too_many_levels(self._name)
        return codes

    def known_codes(self, values: Values, rows: int) -> Ints:
        """For texts: -1 for one that has no code yet."""
        return self._texts.number_texts(values.data, rows, False).astype(np.int64)

    def texts(self) -> list[bytes]:
        return self._texts.texts()

    def labels(self, codes: Ints) -> list[str | None]:
        """Each as PostgreSQL casts it to text."""
        labels: list[str | None]
        given = codes[codes > 0]
        if self._integers.count:
            show = (lambda value: ("false", "true")[value]) if self._boolean else str
            labels = list(map(show, self._integers.integers()[given - 1].tolist()))
        else:
            # Made in order, they lie so in memory, and each later pass is several times faster.
            texts = np.array(self.texts(), object)[given].tolist()
            labels = [*b"\0".join(texts).decode().split("\0")] if texts else []
        for place in np.flatnonzero(codes == 0).tolist():
            labels.insert(place, None)
        return labels

    def ordered(self) -> Ints:
        """The codes by their values, NULL last, whatever order the rows came in."""
        if self._integers.count:
            return np.append(np.argsort(self._integers.integers()) + 1, 0)
        texts = self.texts()
        return np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64)


def text_finder(labels: Sequence[str | None]) -> Finder:
    """A function from a block of texts to their places among `labels`, or -1."""
    texts = [NULL_TEXT if label is None else label.encode() for label in labels]
    known = Numbering()
    numbers = known.number_texts(np.frombuffer(b"\0".join(texts) + b"\0", np.uint8), len(texts))
    places = np.full(known.count + 1, -1)
    places[numbers] = np.arange(len(texts))
    return lambda values, rows: places.take(known.number_texts(values.data, rows, False))


def too_many_levels(name: str) -> LimitError:
    return LimitError(
        f'column "{name}" has more than {MAX_LEVELS:,} levels:'
        " list it in id_columns, or group its values in the query"
    )

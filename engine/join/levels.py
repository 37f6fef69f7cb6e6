"""Give integer codes to the values of a category, or of a text join key.

The distinct values of a category are its *levels*.

While a query is read, a value gets its code when it is first seen, which depends on the timing of
the threads. Afterwards `Levels.renumber` drops the levels that only dangling or unlabelled rows
had, and sorts the rest, so that the same data always gives the same codes.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from joinfit.engine.arrays import Flags, Ints
from joinfit.engine.texts import Texts
from joinfit.errors import LimitError
from joinfit.sql._numbering import Numbering
from joinfit.sql.packing import NULL_TEXT, Values

MAX_LEVELS = 5_000_000
NULL_CODE = 0
_TEXT_COPIES = 4  # as they are numbered, sorted, decoded, and split into strings
_ALWAYS_ALLOWED_BYTES = 1 << 23

# Takes a block of values and its count of rows, and returns their codes.
Finder = Callable[[Values, int], Ints]


class TextBudget:
    """The memory that the texts of all a query's categories may take together."""

    def __init__(self, memory_limit: int) -> None:
        self._limit = max(memory_limit // _TEXT_COPIES, _ALWAYS_ALLOWED_BYTES)
        self._sizes: dict[str, int] = {}

    def record(self, name: str, size: int) -> None:
        """Note how many bytes a category now has, and raise if the total is over the budget."""
        self._sizes[name] = size
        sizes = self._sizes.copy()  # other threads add to it
        if sum(sizes.values()) > self._limit:
            raise LimitError(
                f'the distinct texts of column "{max(sizes, key=sizes.__getitem__)}" do not fit in'
                " memory_limit: raise it, or leave the column out, or select a key in its place"
            )


@dataclass(frozen=True)
class Renumbering:
    """The final codes of one category's levels."""

    labels: Texts  # by new code
    old_codes: Ints  # by new code
    new_codes: Ints  # by old code; -1 for a level that was dropped


class Levels:
    """The values seen so far, which are all integers or all texts. Any thread may add to them."""

    def __init__(
        self, name: str | None = None, boolean: bool = False, budget: TextBudget | None = None
    ) -> None:
        """Start with only NULL. A category has a `name`, and its levels are then limited."""
        self._name = name
        self._budget = budget
        self._boolean = boolean
        self._integers = Numbering()
        self._texts = Numbering()
        self._texts.number_texts(np.frombuffer(NULL_TEXT + b"\0", np.uint8), 1)
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        """How many codes there are, including the code of NULL."""
        return self._texts.count + self._integers.count

    def codes(self, values: Values, rows: int) -> Ints:
        """Return the codes of some values, and give new codes to those that have none."""
        with self._lock:
            if values.data.dtype == np.uint8:
                codes = self._texts.number_texts(values.data, rows).astype(np.int64)
            elif values.nulls is None:
                codes = self._integers.number_integers(values.data) + np.int64(1)
            else:
                present = ~values.nulls
                codes = np.zeros(rows, np.int64)
                codes[present] = self._integers.number_integers(values.data[present]) + 1
        if self._name is not None:
            if self.count - 1 > MAX_LEVELS:  # NULL is not counted
                raise too_many_levels(self._name)
            if self._budget is not None:
                self._budget.record(self._name, self._texts.nbytes)
        return codes

    def known_codes(self, values: Values, rows: int) -> Ints:
        """Return the codes of some texts, with -1 for one that has no code yet."""
        return self._texts.number_texts(values.data, rows, False).astype(np.int64)

    def texts(self) -> list[bytes]:
        """Return the texts, by code."""
        return self._texts.texts()

    def labels(self, codes: Ints) -> Texts:
        """Return the values with these codes, as PostgreSQL would cast them to text."""
        if not self._integers.count:
            return Texts(*self._texts.packed()).take(codes)
        integers = self._integers.integers().tolist()
        if self._boolean:
            shown = "\0".join("true" if value else "false" for value in integers)
        else:
            shown = "\0".join(map(str, integers))
        return Texts(b"%s\0%s\0" % (NULL_TEXT, shown.encode())).take(codes)

    def none_used(self) -> Flags:
        """Return a false flag for each code, for the caller to set and pass to `renumber`."""
        return np.zeros(self.count, np.bool_)

    def renumber(self, used: Flags) -> Renumbering:
        """Number the used levels from 0 in the order of their values, with NULL last."""
        if self._integers.count:
            ordered = np.append(np.argsort(self._integers.integers()) + 1, NULL_CODE)
        else:
            ordered = Texts(*self._texts.packed()).order()
        old_codes = ordered[used[ordered]]
        new_codes = np.full(self.count, -1)
        new_codes[old_codes] = np.arange(len(old_codes))
        return Renumbering(self.labels(old_codes), old_codes, new_codes)


def text_finder(labels: Sequence[str | None]) -> Finder:
    """Return a function that finds texts among `labels`, and gives -1 for any other."""
    known = Texts.of(labels)
    return lambda values, rows: known.places(values.data, rows).astype(np.int64)


def too_many_levels(name: str) -> LimitError:
    """Return the error for a category with more than MAX_LEVELS levels."""
    return LimitError(
        f'column "{name}" has more than {MAX_LEVELS:,} levels:'
        " list it in id_columns, or group its values in the query"
    )

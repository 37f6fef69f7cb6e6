"""Keep many texts in one buffer, since making a string for each of a million levels is slow."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from joinfit.engine import _texts
from joinfit.engine.arrays import Ints
from joinfit.sql._numbering import Numbering
from joinfit.sql.packing import NULL_TEXT

Letters = NDArray[np.uint8]

_NULL = NULL_TEXT.decode(errors="surrogateescape")
_HEAD_TEXTS = 1000


class Texts(Sequence[str | None]):
    """An immutable sequence of texts and NULLs, packed as they cross the wire.

    `packed` holds each text's UTF-8 bytes, or `NULL_TEXT`, followed by a zero byte. Python strings
    are made only if the texts are indexed one at a time or iterated over.
    """

    def __init__(self, packed: bytes | bytearray | Letters, starts: Ints | None = None) -> None:
        self.packed: Letters = np.frombuffer(packed, np.uint8)
        if starts is None:
            self._count = len(self.packed) - int(np.count_nonzero(self.packed))
        else:
            self._count, self.starts = len(starts) - 1, starts

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> "Texts":
        """Pack some strings, with None for NULL."""
        if isinstance(texts, Texts):
            return texts
        encoded = [NULL_TEXT if text is None else text.encode() for text in texts]
        packed = cls(b"\0".join([*encoded, b""]))
        if len(packed) != len(encoded):
            raise ValueError("a text holds a zero byte")
        return packed

    @classmethod
    def joined(cls, runs: Sequence["Texts"]) -> "Texts":
        """Concatenate several sequences of texts."""
        return runs[0] if len(runs) == 1 else cls(b"".join([run.packed.data for run in runs]))

    @classmethod
    def checked(cls, pieces: Iterable[bytes]) -> "Texts":
        """Concatenate untrusted pieces of packed texts. Raise `ValueError` for a bad one."""
        packed = bytearray()
        for piece in pieces:
            if piece[-1:] not in (b"", b"\0"):
                raise ValueError("its texts are cut short")
            if not piece.isascii():
                null = b"\0" + NULL_TEXT + b"\0"  # twice, as two in a row share a zero
                (b"\0" + piece).replace(null, b"\0\0").replace(null, b"\0\0").decode()
            packed += piece
        return cls(packed)

    @cached_property
    def starts(self) -> Ints:
        """The offset of each text in `packed`, and then the end of the last."""
        return _texts.starts_of(self.packed, self._count)

    def take(self, places: NDArray[np.integer]) -> "Texts":
        """Return the texts at the given positions."""
        if len(places) == len(self) and np.array_equal(places, np.arange(len(self))):
            return self
        return Texts(*_texts.take(self.packed, self.starts, np.ascontiguousarray(places, np.int64)))

    def rises(self) -> bool:
        """Return whether the texts are distinct and sorted by their bytes, with NULL last."""
        return _texts.rises(self.packed, self.starts)

    def order(self) -> Ints:
        """Return the positions that sort the texts by their bytes, as `argsort` does."""
        return _texts.order(self.packed, self.starts)

    def places(self, packed: Letters, count: int) -> NDArray[np.int32]:
        """Return the position here of each of `count` other packed texts, or -1. Thread-safe."""
        known, places = self._numbered
        return places.take(known.number_texts(packed, count, False))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str | None]:
        return iter(self._strings)

    @overload
    def __getitem__(self, index: int) -> str | None: ...
    @overload
    def __getitem__(self, index: slice) -> "Texts": ...
    def __getitem__(self, index: int | slice) -> "str | Texts | None":
        if not isinstance(index, slice):
            return self._strings[index]
        first, stop, step = index.indices(len(self))
        if step != 1 or stop < first:
            return self.take(np.arange(first, stop, step))
        end = None if stop == len(self) else self._start(stop)
        return Texts(self.packed[self._start(first) : end])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Texts):
            return np.array_equal(self.packed, other.packed)
        return isinstance(other, list) and self._strings == other

    def __repr__(self) -> str:
        return repr(self._strings)

    def _start(self, place: int) -> int:
        """Return a text's offset. Near the head, that needs no scan of the whole buffer."""
        near_head = place < _HEAD_TEXTS
        return int((_texts.starts_of(self.packed, place) if near_head else self.starts)[place])

    @cached_property
    def _strings(self) -> list[str | None]:
        whole = str(self.packed.data, errors="surrogateescape")
        strings: list[Any] = whole.split("\0")[:-1]
        return [None if text == _NULL else text for text in strings] if _NULL in whole else strings

    @cached_property
    def _numbered(self) -> tuple[Numbering, NDArray[np.int32]]:
        known = Numbering(len(self))
        numbers = known.number_texts(self.packed, len(self))
        places = np.full(known.count + 1, -1, np.int32)
        places[numbers] = np.arange(len(self))
        return known, places

"""Keep arrays in memory up to a limit, and in a memory-mapped temporary file past it.

An array in the file is used like any other. Code that goes over such arrays calls `release` as it
goes, so that the pages it has touched stop counting as the process's memory.
"""

import mmap
import tempfile
import threading
from math import prod
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from joinfit.errors import LimitError

_SEGMENT = 256 << 20  # bytes that are mapped at a time
_ALIGNMENT = 64  # bytes


class ArrayStore:
    """Allocates arrays, for any thread. Its files have no name, so none outlives the process."""

    def __init__(self, memory_limit: int) -> None:
        self.capacity = memory_limit
        self._room = memory_limit
        self._files: list[IO[bytes]] = []
        self._maps: list[mmap.mmap] = []
        self._used = 0  # of the last map
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["ArrayStore"], tuple[int]]:
        """Pickling copies the arrays into memory, so the other process gets an empty store."""
        return ArrayStore, (self.capacity,)

    @property
    def streamed(self) -> bool:
        """Whether any array is in a file."""
        return bool(self._maps)

    @property
    def room(self) -> int:
        """The bytes that may still be kept in memory."""
        return self._room

    def reduce_room(self, size: int) -> None:
        """Lower the bytes that may be kept in memory, because something else has taken them."""
        with self._lock:
            self._room = max(self._room - size, 0)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return a new array of zeros: in memory if there is room, and otherwise in the file."""
        sizes = (shape,) if isinstance(shape, int) else shape
        size = prod(sizes) * np.dtype(dtype).itemsize
        with self._lock:
            if size <= self._room or not size:
                self._room -= size
                return np.zeros(shape, dtype)
            return np.ndarray(shape, dtype, *self._reserve(size))

    def keep(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return `array` itself if there is room for it, and otherwise a copy in the file."""
        with self._lock:
            if array.nbytes <= self._room or not array.nbytes:
                self._room -= array.nbytes
                return np.ascontiguousarray(array)
        kept = self.zeros(array.shape, array.dtype)
        kept[...] = array
        return kept

    def release(self) -> None:
        """Give back the pages of the file that have been touched. Their contents stay."""
        for mapping in self._maps:
            mapping.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """Close the files. Each stays mapped until the store and its arrays are gone."""
        for file in self._files:
            file.close()

    def _reserve(self, size: int) -> tuple[mmap.mmap, int]:
        try:
            if not self._maps or self._used + size > len(self._maps[-1]):
                file = tempfile.TemporaryFile(prefix="joinfit-")  # noqa: SIM115
                self._files.append(file)
                file.truncate(max(size, _SEGMENT))
                self._maps, self._used = [*self._maps, mmap.mmap(file.fileno(), 0)], 0
            start, self._used = self._used, self._used + size + -size % _ALIGNMENT
            # A full disk must be met here: a write through the map would die of SIGBUS.
            self._files[-1].seek(start)
            self._files[-1].write(bytes(size))
            self._files[-1].flush()
        except OSError as error:
            folder = tempfile.tempdir or "a temporary file"  # None if no folder can be written
            raise LimitError(
                f"the rows are over memory_limit, and cannot be kept in {folder}"
                f" ({error.strerror}): raise the limit, or set TMPDIR"
            ) from None
        return self._maps[-1], start

"""Passes over the chunks that a timeout or a cancel can stop."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joinfit.engine.normalised.blocks import Blocks
from joinfit.engine.normalised.relation import Chunk

T = TypeVar("T")

_VALUES_BETWEEN_PULSES = 200_000_000


class Passes:
    def __init__(self, blocks: Blocks, pulse: Callable[[], None]) -> None:
        self.blocks, self.pulse = blocks, pulse

    def map(self, work: Callable[[Chunk], T], chunks: Sequence[Chunk]) -> list[T]:
        return [
            result for some in self._stretches(chunks) for result in self.blocks.map(work, some)
        ]

    def threaded(self, work: Callable[[int, Chunk], object], chunks: Sequence[Chunk]) -> int:
        """Give `work` its thread's number, and say how many threads there were."""
        numbers = range(self.blocks.threads)
        runs = (self.blocks.fold(work, iter(numbers).__next__, c) for c in self._stretches(chunks))
        return max(map(len, runs))

    def _stretches(self, chunks: Sequence[Chunk]) -> Iterator[Sequence[Chunk]]:
        features = self.blocks.features
        width = len(features.numbers) + len(features.categories) + len(self.blocks.classes)
        start = values = 0
        for stop, chunk in enumerate(chunks, 1):
            values += chunk.rows.size * width
            full = values > _VALUES_BETWEEN_PULSES and stop - start >= self.blocks.threads
            if full or stop == len(chunks):
                self.pulse()
                yield chunks[start:stop]
                start, values = stop, 0

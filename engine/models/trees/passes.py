"""Passes over the chunks that a timeout or a cancel can stop.

The rows that a pass has work for may be all in a few chunks. So threads do not take fixed runs of
them, as in `JoinRows.fold`, but each takes the next that is left.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import FEW_ROWS, JoinRows
from joinfit.memory import SMALLEST_ENFORCED, MemoryBudget

T = TypeVar("T")


class Passes:
    def __init__(
        self, blocks: JoinRows, check_cancelled: Callable[[], None], memory: MemoryBudget
    ) -> None:
        self.blocks, self.check_cancelled, self.memory = blocks, check_cancelled, memory
        # For the sample that bins are chosen from, and later for the histograms. It follows the
        # limit and not the memory that is free, so that a fit can be repeated exactly.
        self.working_bytes = max(memory.limit, SMALLEST_ENFORCED) // 5

    def map(self, work: Callable[[Chunk], T], chunks: Sequence[Chunk]) -> list[T]:
        results: dict[Chunk, T] = {}
        self.run(lambda _, chunk: results.update({chunk: work(chunk)}), chunks)
        return [results[chunk] for chunk in chunks]

    def run(self, work: Callable[[int, Chunk], object], chunks: Sequence[Chunk]) -> int:
        """Give `work` its thread's number too, and say how many threads there were."""
        return self.share(work, chunks, self.threads_for(chunks))

    def threads_for(self, chunks: Sequence[Chunk]) -> int:
        return self.blocks.threads if sum(chunk.rows.size for chunk in chunks) > FEW_ROWS else 1

    def share(self, work: Callable[[int, T], object], items: Sequence[T], threads: int) -> int:
        if (threads := min(threads, len(items))) < 2:
            for item in items:
                work(0, item)
                self.blocks.store.release()
                self.check_cancelled()
            return threads
        left = deque(items)

        def take(thread: int) -> None:
            while left:
                try:
                    item = left.popleft()
                except IndexError:
                    return
                work(thread, item)
                self.blocks.store.release()
                if not thread:
                    self.check_cancelled()

        others = [self.blocks.pool.submit(take, thread) for thread in range(1, threads)]
        try:
            take(0)
        finally:
            left.clear()
            for other in others:
                if not other.cancel():
                    other.result()
        return threads

"""Parallel passes over the chunks of a join, which a timeout or a cancel can stop.

A *chunk* is some of the join's rows, all of one fold.

The rows that a pass has work for may all lie in a few chunks. So threads do not take fixed shares
of the chunks, as they do in `JoinRows.reduce`. Each takes the next chunk from a common queue.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import FEW_ROWS, JoinRows
from joinfit.memory import SMALLEST_ENFORCED, MemoryBudget

T = TypeVar("T")


class Passes:
    """A join's rows, with the threads and the memory that a fit may use on them."""

    def __init__(
        self, data: JoinRows, check_cancelled: Callable[[], None], memory: MemoryBudget
    ) -> None:
        self.data, self.check_cancelled, self.memory = data, check_cancelled, memory
        # This is for the sample that bins are chosen from, and later for the histograms. It follows
        # the limit and not the memory that is free, so that a fit can be repeated exactly.
        self.working_bytes = max(memory.limit, SMALLEST_ENFORCED) // 5

    def map(self, work: Callable[[Chunk], T], chunks: Sequence[Chunk]) -> list[T]:
        """Return `work(chunk)` for each chunk, in order."""
        results: dict[Chunk, T] = {}
        self.run(lambda _, chunk: results.update({chunk: work(chunk)}), chunks)
        return [results[chunk] for chunk in chunks]

    def run(self, work: Callable[[int, Chunk], object], chunks: Sequence[Chunk]) -> int:
        """Call `work(thread, chunk)` for each chunk, and return the number of threads used."""
        return self.distribute(work, chunks, self.threads_for(chunks))

    def threads_for(self, chunks: Sequence[Chunk]) -> int:
        """Return how many threads are worth waking for these chunks."""
        return self.data.threads if sum(chunk.rows.size for chunk in chunks) > FEW_ROWS else 1

    def distribute(self, work: Callable[[int, T], object], items: Sequence[T], threads: int) -> int:
        """Call `work(thread, item)` for each item, and return the number of threads used.

        The calling thread is thread 0, and it alone checks for cancellation.
        """
        threads = min(threads, len(items))
        if threads < 2:
            for item in items:
                work(0, item)
                self.data.store.release()
                self.check_cancelled()
            return threads
        queue = deque(items)

        def drain(thread: int) -> None:
            while queue:
                try:
                    item = queue.popleft()
                except IndexError:  # another thread took the last one
                    return
                work(thread, item)
                self.data.store.release()
                if thread == 0:
                    self.check_cancelled()

        futures = [self.data.pool.submit(drain, thread) for thread in range(1, threads)]
        try:
            drain(0)
        finally:
            queue.clear()
            for future in futures:
                if not future.cancel():
                    future.result()
        return threads

"""A whole join as chunks of normalised rows: what iterative models are fitted to."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from joinfit.engine.normalised.factor import Factor
from joinfit.engine.normalised.relation import Chunk, Relation
from joinfit.engine.normalised.store import Store
from joinfit.memory import MemoryBudget, current_budget
from joinfit.planner.features import Features

T = TypeVar("T")

FEW_ROWS = 20_000  # are done before another thread has woken


@dataclass(frozen=True)
class Blocks:
    """The snapshot that these came from has ended. A `with` block frees them."""

    features: Features
    levels: Sequence[
        Sequence[str | None]
    ]  # of each category, in order: those that labelled rows have
    classes: list[str]  # likewise, of a label that is a class
    chunks: list[Chunk]  # in an order that timing does not change
    counts: dict[int, float]  # the rows of the join in each part, sampled or not
    unlabelled: float
    # The chunks of a join that is too large to list hold a uniform sample of each part, weighted
    # to stand for all of it. The join itself is then here, a tree for each branch of a union.
    factorised: list[Factor]
    plan: str
    store: Store  # also for a model's own values of each row
    pool: ThreadPoolExecutor
    threads: int
    memory: MemoryBudget = field(default_factory=current_budget)

    def __enter__(self) -> "Blocks":
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.shutdown(cancel_futures=True)
        self.store.close()

    @property
    def sampled(self) -> bool:
        return bool(self.factorised)

    @cached_property
    def dimensions(self) -> list[Relation]:
        """The relations below the chunks' own, children first. Chunks share them."""
        below = (r for chunk in self.chunks for r in chunk.rows.walk() if r is not chunk.rows)
        return list(dict.fromkeys(below))

    def rows(self, parts: Collection[int]) -> float:
        return sum(self.counts[part] for part in parts)

    def of(self, parts: Collection[int]) -> list[Chunk]:
        return [chunk for chunk in self.chunks if chunk.part in parts]

    def map(self, work: Callable[[Chunk], T], chunks: Sequence[Chunk]) -> list[T]:
        """One pass: `work` on each chunk, on all threads."""
        runs: list[list[T]] = self.fold(lambda done, chunk: done.append(work(chunk)), list, chunks)
        return [result for run in runs for result in run]

    def fold(
        self, work: Callable[[T, Chunk], object], start: Callable[[], T], chunks: Sequence[Chunk]
    ) -> list[T]:
        """One pass that adds up: each thread takes a fixed run of chunks into its own `start()`."""

        def run(own: Sequence[Chunk]) -> T:
            state = start()
            for chunk in own:
                work(state, chunk)
                self.store.release()
            return state

        runs = _runs(chunks, self.threads)
        return [run(chunks)] if len(runs) < 2 else list(self.pool.map(run, runs))


def _runs(chunks: Sequence[Chunk], count: int) -> list[list[Chunk]]:
    """At most `count` runs of about equal rows."""
    total, done = sum(chunk.rows.size for chunk in chunks), 0
    runs: list[list[Chunk]] = [[] for _ in range(count if total > FEW_ROWS else 1)]
    for chunk in chunks:
        runs[(2 * done + chunk.rows.size) * len(runs) // (2 * total + 1)].append(chunk)
        done += chunk.rows.size
    return [run for run in runs if run]

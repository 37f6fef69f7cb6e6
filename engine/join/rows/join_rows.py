"""Hold a whole join as chunks of normalised rows, which iterative models make passes over.

A *chunk* is some rows of one fold. They are normalised in that a dimension's features are stored
once, and the chunk refers to them by row number (see `feature_table.py`).
"""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk, FeatureTable
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.memory import MemoryBudget, current_budget
from joinfit.planner.features.roles import Features

T = TypeVar("T")

FEW_ROWS = 20_000  # a pass over no more than these ends before another thread could wake


@dataclass(frozen=True)
class JoinRows:
    """The labelled rows of a query. They need no connection, and a `with` block frees them."""

    features: Features
    levels: Sequence[Sequence[str | None]]  # of each category: those that labelled rows have
    classes: list[str]  # likewise, of a label that is a class
    chunks: list[Chunk]  # in an order that timing does not change
    counts: dict[int, float]  # the rows of the join in each fold, sampled or not
    unlabelled: float  # the count of rows whose label is NULL
    # The chunks of a join that is too large to list hold a uniform sample of each fold, weighted
    # to stand for all of it. The join itself is then here, a tree for each branch of a union.
    factorised: list[Factor]
    plan: str  # as text
    store: ArrayStore  # also for a model's own values of each row
    pool: ThreadPoolExecutor
    threads: int
    memory: MemoryBudget = field(default_factory=current_budget)

    def __enter__(self) -> "JoinRows":
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.shutdown(cancel_futures=True)
        self.store.close()

    @property
    def sampled(self) -> bool:
        """Whether the chunks hold only a sample of the join."""
        return bool(self.factorised)

    @cached_property
    def dimensions(self) -> list[FeatureTable]:
        """The relations below the chunks' own, children first. Chunks share them."""
        below = (r for chunk in self.chunks for r in chunk.rows.walk() if r is not chunk.rows)
        return list(dict.fromkeys(below))

    def rows(self, folds: Collection[int]) -> float:
        """Return how many rows the join has in some folds, whether or not they are sampled."""
        return sum(self.counts[fold] for fold in folds)

    def chunks_in(self, folds: Collection[int]) -> list[Chunk]:
        """Return the chunks of some folds."""
        return [chunk for chunk in self.chunks if chunk.fold in folds]

    def map(self, work: Callable[[Chunk], T], chunks: Sequence[Chunk]) -> list[T]:
        """Call `work` on each chunk, on all threads, and return the results in order."""
        runs: list[list[T]] = self.reduce(
            lambda done, chunk: done.append(work(chunk)), list, chunks
        )
        return [result for run in runs for result in run]

    def reduce(
        self, work: Callable[[T, Chunk], object], start: Callable[[], T], chunks: Sequence[Chunk]
    ) -> list[T]:
        """Call `work(state, chunk)` on each chunk, and return the state of each thread.

        Each thread makes its own state with `start()`, and takes a fixed run of the chunks. So the
        results do not depend on timing.
        """

        def run(some: Sequence[Chunk]) -> T:
            state = start()
            for chunk in some:
                work(state, chunk)
                self.store.release()
            return state

        runs = _runs(chunks, self.threads)
        return [run(chunks)] if len(runs) < 2 else list(self.pool.map(run, runs))


def _runs(chunks: Sequence[Chunk], count: int) -> list[list[Chunk]]:
    """Divide chunks into at most `count` runs of about equal rows, by the middle row of each."""
    total, done = sum(chunk.rows.size for chunk in chunks), 0
    runs: list[list[Chunk]] = [[] for _ in range(count if total > FEW_ROWS else 1)]
    for chunk in chunks:
        runs[(2 * done + chunk.rows.size) * len(runs) // (2 * total + 1)].append(chunk)
        done += chunk.rows.size
    return [run for run in runs if run]

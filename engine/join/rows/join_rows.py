"""A whole join as chunks of normalised rows: what iterative models are fitted to."""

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

FEW_ROWS = 20_000  # are done before another thread has woken


@dataclass(frozen=True)
class JoinRows:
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
        return bool(self.factorised)

    @cached_property
    def dimensions(self) -> list[FeatureTable]:
        """The relations below the chunks' own, children first. Chunks share them."""
        below = (r for chunk in self.chunks for r in chunk.rows.walk() if r is not chunk.rows)
        return list(dict.fromkeys(below))

    def rows(self, folds: Collection[int]) -> float:
        return sum(self.counts[fold] for fold in folds)

    def of(self, folds: Collection[int]) -> list[Chunk]:
        return [chunk for chunk in self.chunks if chunk.fold in folds]

    chunks_in = of

    def map(self, work: Callable[[Chunk], T], chunks: Sequence[Chunk]) -> list[T]:
        """One pass: `work` on each chunk, on all threads."""
        runs: list[list[T]] = self.reduce(
            lambda done, chunk: done.append(work(chunk)), list, chunks
        )
        return [result for run in runs for result in run]

    def reduce(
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
